#!/usr/bin/env bash
# Usage: environment.sh NAME build.sh FOLDER [TARGET...]
# Builds with that environment's compiler and libraries. CI=true makes warnings errors.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$1
shift
prefix=$ENVIRONMENT_PREFIX
compilers=$prefix/bin/$(uname -m)-conda-linux-gnu

if [[ ! $folder/build.ninja -nt $prefix/installed.yml ]]; then
  # Flags that another activated environment exports would mix its libraries in.
  env -u CFLAGS -u CXXFLAGS -u LDFLAGS cmake --fresh -S "$root" -B "$folder" -G Ninja \
    -DCMAKE_C_COMPILER="$compilers-gcc" -DCMAKE_CXX_COMPILER="$compilers-g++" \
    -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_BUILD_RPATH="$prefix/lib" \
    -DRUNTIME_WERROR="${CI:-false}" --log-level=WARNING
fi
# A source that includes LibTorch takes up to 2 GB to compile.
jobs=$(awk -v cores="$(nproc)" '/MemTotal/ { n = int($2 / 2e6); print n < 1 ? 1 : n < cores ? n : cores }' /proc/meminfo)
cmake --build "$folder" --parallel "$jobs" ${1:+--target "$@"}
