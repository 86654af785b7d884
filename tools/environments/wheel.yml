# What an offline GPU node has, for `make release-check`: PyTorch's wheel, the CUDA Toolkit and a
# compiler, and none of the libraries that the bundle brings.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - gxx=13.4.0
  - cmake=4.4.4
  - ninja=1.13.2
  - cuda-nvcc=13.0.88
  - cuda-cudart-dev=13.0.96
  - cuda-nvrtc-dev=13.0.88
  - libcublas-dev=13.1.0.3
  - libcusolver-dev=12.0.4.66
  - libcusparse-dev=12.6.3.3
  - pip
  - pip:
      - torch==2.11.0
      - numpy
      - safetensors
