#!/usr/bin/env bash
# Usage: gpu-check.sh [--device=cpu] [STAGE...]
# Runs the stages, or all of them, each under a time limit and into build/gpu-check/STAGE.log. It
# checks RUNTIME_PROGRAM, or else the wheel of an unpacked bundle, or else build/bin/runtime.
set -euo pipefail
cd "$(dirname "$0")/.."
device=cuda
on_any_device=(doctor models layouts features experts tasks)
all=("${on_any_device[@]}" large sanitize bench-{esm2,esm2-real,esm2-predict,gpt_c2i,flux_controlnet,vlm,qwen_vl,qwen3_moe} save)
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

wheels=(runtime-*.whl)
if [[ -z ${RUNTIME_PROGRAM:-} && -f ${wheels[0]} ]]; then
  rm -rf build/site # it may be of a bundle that was unpacked here before
  python3 -m pip install --quiet --no-index --no-deps --disable-pip-version-check \
    --target build/site "${wheels[0]}"
  export PYTHONPATH=$PWD/build/site${PYTHONPATH:+:$PYTHONPATH} RUNTIME_PROGRAM=$PWD/build/site/bin/runtime
fi
export RUNTIME_PROGRAM=${RUNTIME_PROGRAM:-$PWD/build/bin/runtime} PYTHONUNBUFFERED=1
"$RUNTIME_PROGRAM" --version

# Sets `command`.
choose_command() {
  case $1 in
    doctor) command=("$RUNTIME_PROGRAM" doctor --device "$device") ;;
    large) command=("$RUNTIME_PROGRAM" doctor --device "$device" --large) ;;
    # Without LibTorch's cache, each tensor is an allocation whose bounds the sanitizer knows.
    sanitize) command=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1
      --report-api-errors no --kernel-name kns=run_grid "$RUNTIME_PROGRAM" doctor --device cuda) ;;
    bench-*) command=(python3 bench/run.py "${1#bench-}" --device "$device" --rounds "${ROUNDS:-1}"
      ${PROTEINS:+--proteins "$PROTEINS"} ${SETTING:+--set "$SETTING"}) ;;
    save) command=(python3 bench/save.py --device "$device") ;;
    *) command=(python3 tools/gpu_check/cases.py "$1" --device "$device") ;;
  esac
}

mkdir -p build/gpu-check
limit=${STAGE_SECONDS:-1200}
failed=()
# `timeout` gives a stage a separate process group, which Ctrl-C would not reach.
trap 'kill "$running" 2>/dev/null; exit 130' INT TERM
for stage in "${stages[@]}"; do
  SECONDS=0 status=0 log=build/gpu-check/$stage.log
  if [[ $stage == sanitize ]] && ! command -v compute-sanitizer >/dev/null; then
    echo "== sanitize is skipped, since the CUDA Toolkit's compute-sanitizer is not on PATH" |
      tee "$log" | tee -a build/gpu-report.txt
    continue
  fi
  choose_command "$stage"
  echo "== $stage" >"$log"
  timeout --kill-after=10 "$limit" "${command[@]}" >>"$log" 2>&1 &
  running=$!
  tail --lines=+1 --follow --sleep-interval=0.1 --pid="$running" "$log"
  wait "$running" || status=$?
  case $status in
    0) outcome="passed in $SECONDS s" ;;
    124) outcome="was stopped at its limit of $limit s, which STAGE_SECONDS sets" ;;
    *) outcome="failed with status $status after $SECONDS s" ;;
  esac
  echo "== $stage $outcome" | tee -a "$log"
  cat "$log" >>build/gpu-report.txt
  ((status == 0)) || failed+=("$stage")
done
echo "== Failed: ${failed[*]:-none}" | tee -a build/gpu-report.txt
((${#failed[@]} == 0))
