# Everything that `make`, `make demo` and `make test` need.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=15.3.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - libtorch=2.14.1=cpu_mkl*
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
  - libparquet=25.0.0
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libwebp-base=1.6.0
  - libexif=0.6.26
