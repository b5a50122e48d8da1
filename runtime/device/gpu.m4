# GPU support.
