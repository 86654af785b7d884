#!/usr/bin/env bash
# Usage: environment.sh wheel wheel.sh
# Builds build/dist/*.whl, with the small libraries that it needs and none of PyTorch, CUDA, Arrow
# or FFmpeg.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/tools/toolchain.sh"
folder=$root/build/wheel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
limit_bytes=50000000

if is_stale "$folder"; then rm -rf "$folder"; fi
python -m build "$root/packaging/wheel" --wheel --no-isolation --outdir "$scratch/plain" \
  -Cbuild-dir="$folder" "${cmake_flags[@]/#/-Ccmake.args=}"

# runtime/launch.py finds these in the packages that the wheel depends on.
from_pip=('libtorch*' 'libc10*' 'libgomp*' 'libcu[bd]*' 'libnv*' 'libparquet*' 'libarrow*')
# PyTorch must share these with the program, so they keep their names.
cxx_runtime=(libstdc++.so.6 libgcc_s.so.1)
auditwheel repair "$scratch"/plain/*.whl --wheel-dir "$scratch/repaired" --strip \
  "${from_pip[@]/#/--exclude=}" "${cxx_runtime[@]/#/--exclude=}"
wheel unpack "$scratch"/repaired/*.whl --dest "$scratch/unpacked"
for library in "${cxx_runtime[@]}"; do
  "$compilers-strip" "$prefix/lib/$library" -o "$(echo "$scratch"/unpacked/*)/runtime/lib/$library"
done

mapfile -t binaries < <(find "$scratch/unpacked" -type f \( -name '*.so*' -o -name runtime \))
# auditwheel leaves this machine's folders in the search paths of the files that it had no need to change.
for binary in "${binaries[@]}"; do
  if [[ :$(patchelf --print-rpath "$binary") == *:/* ]]; then patchelf --remove-rpath "$binary"; fi
done

rm -rf "$root/build/dist" && mkdir "$root/build/dist"
wheel pack "$scratch"/unpacked/* --dest-dir "$root/build/dist"
# auditwheel asks for a newer system, since it expects the C++ library from there. PyTorch needs 2.28.
glibc=$("$compilers-objdump" -p "${binaries[@]}" | grep -oP 'GLIBC_2\.\K\d+' | sort -n | tail -n 1)
wheel tags --remove --platform-tag "manylinux_2_$((glibc > 28 ? glibc : 28))_$(uname -m)" "$root"/build/dist/*.whl
bytes=$(stat -c %s "$root"/build/dist/*.whl)
echo "The wheel is in build/dist, and has $((bytes / 1000000)) MB."
((bytes < limit_bytes)) || { echo "That is over the limit of $((limit_bytes / 1000000)) MB." >&2 && exit 1; }
