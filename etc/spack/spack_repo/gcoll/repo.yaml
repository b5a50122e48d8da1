repo:
  namespace: gcoll
  api: v2.0
