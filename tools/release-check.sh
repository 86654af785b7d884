#!/usr/bin/env bash
# The slow checks that CI leaves out.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${CPU_BUILD:-$PWD/build}

echo "== The comparisons with transformers, on the CUDA build of the oldest supported LibTorch"
RUNTIME_PROGRAM=$PWD/build/cuda/bin/runtime python -m pytest -q tests/peers

echo "== The GPU's checks, on simulated GPUs"
STAGE_SECONDS=3600 RUNTIME_PROGRAM=$build/bin/runtime-sim tools/gpu-check.sh models layouts features tasks

echo "== The demo's result in each format, memory at full size, and one plugin on both LibTorch versions"
python -m pytest -q -s tests/release

echo "== Fifty random layouts against one rank"
RUNTIME_RANDOM_LAYOUTS=50 "$build/tests/cli_tests" --test-case='random layouts*'

echo "== A hundred kills"
python tools/soak.py --kills 100 --program "$build/bin/runtime"
