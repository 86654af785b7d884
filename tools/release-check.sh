#!/usr/bin/env bash
# Usage: release-check.sh [--list] [--again] [STAGE...]
# Runs the slow checks that CI leaves out, except those that have already passed on this tree.
# docs/development.md describes the stages. `make release-check` sets CPU_BUILD.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/stages.sh
export CPU_BUILD=${CPU_BUILD:-$PWD/build}
# Otherwise the stages' own calls of make would inherit this script's arguments.
unset ARGS MAKEFLAGS MFLAGS
python='tools/environment.sh peers python'

stage tests 'RUNTIME_EXHAUSTIVE=1 make test'
stage peers 'RUNTIME_EXHAUSTIVE=1 make test-peers test-latest'
# Unity builds hide missing includes.
stage no-unity 'CI=true tools/environment.sh build tools/build.sh build/no-unity -DRUNTIME_UNITY=OFF \
  -DCMAKE_BUILD_TYPE=Unoptimized'

stage cuda 'CI=true make cuda'
stage peers-oldest-libtorch 'make cuda && RUNTIME_PROGRAM=$PWD/build/cuda/bin/runtime make test-peers ARGS="-k \"not video\""'
for name in models layouts features experts tasks; do
  stage "sim-$name" "make sim && STAGE_SECONDS=3600 RUNTIME_PROGRAM=\$CPU_BUILD/bin/runtime-sim \
    tools/environment.sh peers tools/gpu-check.sh $name"
done
for file in tests/release/test_*.py; do
  name=$(basename "$file" .py | sed 's/^test_//; s/_/-/g')
  stage "$name" "make test-build cuda && $python -m pytest -q -s $file"
done
for name in peers latest; do
  stage "causal-lms-$name" "make cpu-build && tools/environment.sh $name python tests/release/causal_lm_table.py"
done
# doctest passes when its filter matches nothing, so the stage also looks for a passed test.
stage random-layouts 'make test-build
  RUNTIME_RANDOM_LAYOUTS=50 "$CPU_BUILD/tests/cli_tests" --test-case="random layouts*" |
    awk "{ print } /test cases: +[1-9]/ { ran = 1 } END { exit !ran }"'
stage kills "make cpu-build && $python tools/soak.py --kills 100 --program \"\$CPU_BUILD/bin/runtime\""

stage wheel 'make wheel'
stage bundle 'make bundle && tools/environment.sh wheel tools/bundle-check.sh'
# These install the last commit, so they say nothing about uncommitted changes.
for name in clone conda; do
  stage "package-$name" "if git status --porcelain | grep .; then echo 'Commit these first.'; exit 1; fi
    tools/package-check.sh $name"
done

for name in address thread; do stage "sanitize-$name" "tools/sanitize.sh $name"; done
stage fuzz-build 'tools/fuzz.sh 0'
for name in $(basename -s .dict tests/fuzz/dictionaries/*); do
  stage "fuzz-$name" "tools/fuzz.sh $name"
done

run_stages build/release-check "$@"
