#!/usr/bin/env bash
# Usage: fuzz.sh [SECONDS] [TARGET...]
# Runs the targets of tests/fuzz under AddressSanitizer and UBSan, each for SECONDS of CPU time (600),
# split between JOBS processes (2) that share a corpus. With 0 seconds it only builds. It fails on a
# finding, which it keeps in build/fuzz/findings. To reproduce one:
#   build/fuzz/tests/fuzz/fuzz_TARGET FILE
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/fuzz
seconds=600 jobs=${JOBS:-2}
if [[ ${1:-} =~ ^[0-9]+$ ]]; then seconds=$1 && shift; fi
if (($# == 0)); then set -- $(basename -s .dict "$root"/tests/fuzz/dictionaries/*); fi
prefix_of() { "$root/tools/environment.sh" "$1" printenv ENVIRONMENT_PREFIX; }
libraries=$(prefix_of build)
clang=$(prefix_of sanitize)
export PATH=$clang/bin:$libraries/bin:$PATH UBSAN_OPTIONS=print_stacktrace=1

if [[ ! $build/build.ninja -nt $clang/installed.yml ]]; then
  env -u CFLAGS -u CXXFLAGS -u LDFLAGS cmake --fresh -S "$root" -B "$build" -G Ninja \
    -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Fuzz \
    -DCMAKE_CXX_FLAGS_FUZZ="-O1 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS \
      -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all" \
    -DCMAKE_PREFIX_PATH="$libraries" -DCMAKE_BUILD_RPATH="$libraries/lib" --log-level=WARNING
fi
cmake --build "$build" --parallel "$jobs" --target "${@/#/fuzz_}"
# The corpus is kept, so that each run continues from the last.
if [[ ! $build/seeded -nt $root/tests/fuzz/seeds.py ]]; then
  "$root/tools/environment.sh" peers python "$root/tests/fuzz/seeds.py" "$build/corpus"
  touch "$build/seeded"
fi
mkdir -p "$build/findings"
((seconds > 0)) || exit 0

# Usage: fuzz TARGET JOB
fuzz() {
  local log=$build/$1-$2.log scratch fuzzer used=0 now status=0
  scratch=$(mktemp -d -p /dev/shm)
  env -C "$scratch" "$build/tests/fuzz/fuzz_$1" "$build/corpus/$1" -max_len=8192 -len_control=100 \
    -dict="$root/tests/fuzz/dictionaries/$1.dict" -artifact_prefix="$build/findings/$1-" \
    -timeout=600 -report_slow_units=600 -rss_limit_mb=3072 -print_final_stats=1 >"$log" 2>&1 &
  fuzzer=$!
  # libFuzzer's limit counts wall time. SIGUSR1 ends it after the current input.
  while now=$(ps -o cputimes= -p $fuzzer); do
    used=$((now))
    if ((used * jobs >= seconds)); then kill -USR1 $fuzzer && break; fi
    sleep 1
  done
  wait $fuzzer || status=$?
  rm -rf "$scratch"
  echo "$1: $used s of CPU time, $(awk '/executed_units/ { print $2 }' "$log") inputs"
  ((status == 0)) && return
  grep -Ev '^#[0-9]|NEW_FUNC' "$log" | tail -n 60
  echo "$1: a finding; see $log"
  return 1
}
export -f fuzz
export root build seconds jobs
for target; do seq -f "$target %g" "$jobs"; done | xargs -n 2 -P "$jobs" bash -c 'fuzz "$0" "$1"'
echo "fuzz: no findings"
