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
on_any_device=(doctor models layouts)
all=("${on_any_device[@]}" sanitize bench-{esm2,esm2-real,gpt_c2i,flux_controlnet,vlm} save)
stages=()
for argument in "$@"; do
  if [[ $argument == --device=cpu ]]; then
    device=cpu
  elif [[ " ${all[*]} " == *" $argument "* ]]; then
    stages+=("$argument")
  else
    echo "Got $argument, expected --device=cpu or any of: ${all[*]}." >&2 && exit 2
  fi
done
if ((${#stages[@]} == 0)); then
  if [[ $device == cuda ]]; then stages=("${all[@]}"); else stages=("${on_any_device[@]}"); fi
fi

stage_doctor() { build/bin/runtime doctor --device "$device"; }
stage_models() { python3 tools/compare_devices.py models --device "$device"; }
stage_layouts() { python3 tools/compare_devices.py layouts --device "$device"; }
# Without LibTorch's cache, each tensor is an allocation whose bounds the sanitizer knows.
stage_sanitize() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --report-api-errors no \
    --kernel-name kns=run_grid build/bin/runtime doctor --device cuda | tail -n 40
}
stage_bench() {
  python3 bench/run.py "$1" --device "$device" --rounds "${ROUNDS:-1}" ${PROTEINS:+--proteins "$PROTEINS"}
}
stage_save() { python3 bench/save.py --device "$device"; }

torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
# Some operators are compiled at run time, by a library that only Python's start-up would find.
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$torch/../nvidia/cu13/lib
# The node is offline, and the system's libcurl would put the system's libstdc++ before the compiler's.
cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/deps;$torch" -DRUNTIME_TESTS=OFF \
  -DRUNTIME_COMPILE_SPDLOG=ON -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON --log-level=WARNING
cmake --build build
echo "== The build took $SECONDS s" | tee -a build/gpu-report.txt

failed=()
for stage in "${stages[@]}"; do
  SECONDS=0
  { echo "== $stage" && "stage_${stage%%-*}" "${stage#*-}"; } 2>&1 | tee -a build/gpu-report.txt ||
    failed+=("$stage")
  echo "$stage took $SECONDS s" | tee -a build/gpu-report.txt
done
echo "== Failed: ${failed[*]:-none}" | tee -a build/gpu-report.txt
((${#failed[@]} == 0))
