# Runs .ci/run, which installs all that it needs except what is installed here.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      image: debian:12
      # The test cluster is made of namespaces and mounts.
      options: --privileged --init --shm-size=8g
    defaults:
      run:
        shell: bash
    steps:
      - name: Install git, so that the checkout is a clone
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends bzip2 ca-certificates curl git
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install micromamba, which installs PyTorch and the MPIs
        run: |
          curl --fail --location https://micro.mamba.pm/api/micromamba/linux-64/latest |
            tar -xj -C /usr/local bin/micromamba
      - name: Install nvcc and the headers that the GPU doubles need
        run: |
          curl --fail --output /tmp/keyring.deb \
            https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg --install /tmp/keyring.deb
          apt-get update
          apt-get install --yes --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0 libnccl-dev
          echo /usr/local/cuda/bin >>"$GITHUB_PATH"
      - run: .ci/run
