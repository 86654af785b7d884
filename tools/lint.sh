#!/usr/bin/env bash
# Formatters and linters over all code, tests included. Arguments narrow clang-tidy to some files.
set -euo pipefail
cd "$(dirname "$0")/.."
sources() {
  find sdk core plugins examples tests -regextype egrep -name build -prune -o -type f -regex ".*\.($1)" -print
}

sources 'c|cpp|h|hpp' | xargs clang-format --dry-run --Werror
ruff format --check .
ruff check .
for folder in bench tools packaging/wheel; do
  .env/peers/bin/mypy "$folder"
done

# clang cannot read GCC's precompiled headers, and must be shown GCC's standard library. The
# sources that need CUDA's headers are checked with the flags of `make cuda-host`.
tidy() {
  local build=$1 prefix=$PWD/.env/$2
  mkdir -p "$build/tidy"
  sed -E 's/ -Winvalid-pch -include [^ ]+//' "$build/compile_commands.json" >"$build/tidy/compile_commands.json"
  xargs --no-run-if-empty -n 1 -P "$(nproc)" clang-tidy --quiet -p "$build/tidy" \
    --extra-arg=--gcc-toolchain="$prefix" --extra-arg=--target="$(uname -m)-conda-linux-gnu" \
    --extra-arg=--sysroot="$prefix/$(uname -m)-conda-linux-gnu/sysroot" \
    --extra-arg=-Wno-error --extra-arg=-fno-openmp --extra-arg=-fno-caret-diagnostics
}
chosen() { if (($# > 0)); then printf '%s\n' "$@"; else sources 'c|cpp'; fi; }
needs_cuda='^core/.*/(cuda|cudnn|nccl)\.cpp$'
chosen "$@" | { grep -Ev "$needs_cuda" || true; } | tidy "${CPU_BUILD:-build}" build
chosen "$@" | { grep -E "$needs_cuda" || true; } | tidy build/cuda cuda
echo "lint: clean"
