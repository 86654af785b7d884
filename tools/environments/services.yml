# An S3 server and the Weights & Biases client, for `make test-peers` and the benchmarks.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - seaweedfs=4.18
  - python=3.13
  - pip
  - pip:
      - wandb==0.32.0
      - pillow==12.3.0
