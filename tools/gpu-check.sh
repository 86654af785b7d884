#!/usr/bin/env bash
# Usage: gpu-check.sh [--device=cpu] [STAGE...]
# In an unpacked bundle: builds against the installed PyTorch, runs the stages, or all of them, and
# adds their output to build/gpu-report.txt.
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ ! -d deps ]]; then
  echo "There is no deps/ here. Run 'make bundle', unpack build/bundle.tar.xz, and run this there." >&2
  exit 2
fi
device=cuda
stages=()
for argument in "$@"; do
  case $argument in
    --device=cpu) device=cpu ;;
    doctor | train | sanitize | bench | save) stages+=("$argument") ;;
    *) echo "Got $argument, expected --device=cpu, doctor, train, sanitize, bench or save." >&2 && exit 2 ;;
  esac
done
if ((${#stages[@]} == 0)); then
  stages=(doctor train)
  [[ $device == cuda ]] && stages+=(sanitize bench save)
fi

stage_doctor() { build/bin/runtime doctor --device "$device"; }
stage_train() { python3 tools/compare_devices.py --device "$device"; }
# Without LibTorch's cache, each tensor is an allocation whose bounds the sanitizer knows.
stage_sanitize() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --report-api-errors no \
    --kernel-name kns=run_grid build/bin/runtime doctor --device cuda | tail -n 40
}
stage_bench() { python3 bench/run.py --device "$device"; }
stage_save() { python3 bench/save.py --device "$device"; }

torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/deps;$torch" -DRUNTIME_TESTS=OFF \
  -DRUNTIME_COMPILE_SPDLOG=ON --log-level=WARNING
cmake --build build

failed=()
for stage in "${stages[@]}"; do
  { echo "== $stage" && "stage_$stage"; } 2>&1 | tee -a build/gpu-report.txt || failed+=("$stage")
done
echo "== Failed: ${failed[*]:-none}" | tee -a build/gpu-report.txt
((${#failed[@]} == 0))
