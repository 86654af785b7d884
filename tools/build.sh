#!/usr/bin/env bash
# Usage: environment.sh NAME build.sh FOLDER [TARGET...]
# Builds with that environment's compiler and libraries. CI=true makes warnings errors.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$1
shift
source "$root/tools/toolchain.sh"

if is_stale "$folder"; then
  cmake --fresh -S "$root" -B "$folder" -G Ninja "${cmake_flags[@]}" --log-level=WARNING
fi
cmake --build "$folder" ${1:+--target "$@"}
