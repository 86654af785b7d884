#!/usr/bin/env bash
# Prints what `make` builds for unless DEVICE says: cuda where there is an NVIDIA driver, else cpu.
# It fails on a driver that cannot run that build.
set -euo pipefail
needed_cuda=13 needed_driver=580

if ! command -v nvidia-smi >/dev/null; then
  if [[ -e /proc/driver/nvidia/version ]]; then echo cuda; else echo cpu; fi
  exit
fi
others="To build for the CPU, add DEVICE=cpu. To build for the GPUs of other machines, add DEVICE=cuda."
if ! report=$(nvidia-smi 2>&1); then
  printf 'The NVIDIA driver does not work: %s\n%s\n' "$report" "$others" >&2
  exit 1
fi
# This is the version that programs get, also through NVIDIA's forward compatibility package.
if [[ $report =~ CUDA\ Version:\ (([0-9]+)\.[0-9]+) ]] && ((BASH_REMATCH[2] < needed_cuda)); then
  echo "The NVIDIA driver supports CUDA ${BASH_REMATCH[1]}, but the GPU build needs CUDA $needed_cuda.0:" \
    "install driver $needed_driver or later. $others" >&2
  exit 1
fi
echo cuda
