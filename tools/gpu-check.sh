#!/usr/bin/env bash
# In an unpacked bundle: builds against the installed PyTorch, then compares the GPU with the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ ! -d deps ]]; then
  echo "There is no deps/ here. Run 'make bundle', unpack build/bundle.tar.xz, and run this there." >&2
  exit 2
fi
torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')

cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/deps;$torch" -DRUNTIME_TESTS=OFF \
  -DRUNTIME_COMPILE_SPDLOG=ON
cmake --build build
build/bin/runtime --version
python3 tools/compare_devices.py "$@"
