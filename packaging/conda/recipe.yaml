# `make package` builds this with rattler-build, for the CPU.
package:
  name: runtime
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  script:
    env:
      CCACHE_DIR: ${{ env.get("CCACHE_DIR", default=env.get("HOME") ~ "/.cache/ccache") }}
      CCACHE_COMPILERCHECK: content # each build installs the compiler anew
    content:
      - cmake -S . -B build -G Ninja ${CMAKE_ARGS} -DCMAKE_PREFIX_PATH="$PREFIX" -DRUNTIME_TESTS=OFF
      - cmake --build build --parallel "$CPU_COUNT"
      - cmake --install build --prefix "$PREFIX"

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.24
    - ninja
    - ccache
  host:
    - libtorch 2.14.* cpu_mkl*
    - llvm-openmp
    - libboost-headers
    - tomlplusplus
    - fmt
    - spdlog
    - cli11 >=2.5
    - nlohmann_json
    - libhwy >=1.2
    - indicators
    - xxhash
    - zlib
    - zstd
    - libarrow
    - libparquet
    - libjpeg-turbo
    - libpng
    - libwebp-base
    - libexif
    - ffmpeg 9.* lgpl*
    - libarchive
    - pcre2
    - libutf8proc
    - yaml-cpp
    - libcurl >=7.85
    - openssl
    - aws-sdk-cpp
  run:
    - libtorch * cpu_mkl* # without this, a machine with a GPU would get a CUDA build that goes unused
  ignore_run_exports:
    from_package: [tomlplusplus, xxhash] # used as headers

tests:
  - script:
      - runtime doctor --device cpu
      - runtime run "$PREFIX/share/runtime/configs/demo.toml" run.device=cpu train.steps=11

about:
  summary: A distributed training runtime whose models, datasets and strategies are plugins
