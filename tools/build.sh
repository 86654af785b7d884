#!/usr/bin/env bash
# Usage: environment.sh NAME build.sh FOLDER [-DOPTION=VALUE...] [TARGET...]
# Builds with that environment's compiler and libraries. CI=true makes warnings errors.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$1
shift
source "$root/tools/toolchain.sh"
options=()
while [[ ${1:-} == -D* ]]; do options+=("$1") && shift; done

has_other_options() {
  [[ $(cat "$folder/options.txt" 2>/dev/null) != "${options[*]}" ]] ||
    { [[ ${CI:-} == true ]] && ! grep -qx RUNTIME_WERROR:BOOL=true "$folder/CMakeCache.txt"; }
}

if is_stale "$folder" || has_other_options; then
  cmake --fresh -S "$root" -B "$folder" -G Ninja "${cmake_flags[@]}" "${options[@]}" --log-level=WARNING
  echo "${options[*]}" >"$folder/options.txt"
fi
cmake --build "$folder" ${1:+--target "$@"}
