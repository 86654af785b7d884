# The oldest supported LibTorch, with CUDA and NCCL, for `make cuda`. It installs without a GPU.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=14.4.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - libtorch=2.10.0=cuda130*
  - cuda-nvcc=13.0.88
  - cuda-cudart-dev=13.0.96
  - cuda-nvrtc-dev=13.0.88
  - libcublas-dev=13.1.0.3
  - libcusolver-dev=12.0.4.66
  - libcusparse-dev=12.6.3.3
  - nccl=2.29.3.1
  - libboost-headers=1.91.0
  - tomlplusplus=3.3.0
  - fmt=12.1.0
  - spdlog=1.17.0
  - doctest=2.5.2
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - dlpack=1.3
  - libhwy=1.4.0
  - indicators=2.3
  - xxhash=0.8.3
  - zlib=1.3.2
