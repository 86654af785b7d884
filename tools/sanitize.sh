#!/usr/bin/env bash
# Usage: sanitize.sh address|thread [DOCTEST_OPTION...]
# Builds the product into build/address or build/thread, and runs the plugin and SDK tests under
# AddressSanitizer and UBSan, or the data workers and the checkpoint writer under ThreadSanitizer.
# Options choose other tests. LibTorch is not instrumented, so faults inside it go unseen.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
kind=${1:-}
build=$root/build/$kind
reports=$build/reports
# Some tests expect the program to fail, so any report fails this, whatever the tests say.
common="log_path=$reports/$kind:exitcode=99"
case $kind in
  address)
    flags="-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
    filter=--source-file
    patterns=('*/abi_tests.cpp' '*/check_tests.cpp' '*/plugin_tests.cpp' '*/sdk_tests.cpp')
    # Tests crash plugins on purpose, and `runtime check` counts leaked handles itself.
    export ASAN_OPTIONS=$common:handle_segv=0:detect_leaks=0
    export UBSAN_OPTIONS=$common:print_stacktrace=1
    ;;
  thread)
    flags=-fsanitize=thread
    filter=--test-case
    patterns=('threads change no bit*' 'the newest and the best*' 'a stalled writer*' 'a failed write*')
    # The sanitizer cannot see how OpenMP's threads wait for each other.
    export OMP_THREAD_LIMIT=1 TSAN_OPTIONS=$common:suppressions=$root/tools/thread-suppressions.txt
    ;;
  *) echo "Usage: $0 address|thread [DOCTEST_OPTION...]" >&2 && exit 2 ;;
esac
shift

prefix=$("$root/tools/environment.sh" build printenv ENVIRONMENT_PREFIX)
compilers=$prefix/bin/$(uname -m)-conda-linux-gnu
export PATH=$prefix/bin:$PATH
if [[ ! $build/build.ninja -nt $prefix/installed.yml ]]; then
  env -u CFLAGS -u CXXFLAGS -u LDFLAGS cmake --fresh -S "$root" -B "$build" -G Ninja \
    -DCMAKE_C_COMPILER="$compilers-gcc" -DCMAKE_CXX_COMPILER="$compilers-g++" \
    -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_{C,CXX}_FLAGS_SANITIZE="-O0 -g1 -DNDEBUG $flags" \
    -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_BUILD_RPATH="$prefix/lib" --log-level=WARNING
fi
cmake --build "$build" --parallel "${JOBS:-2}" --target cli_tests

rm -rf "$reports"
mkdir "$reports"
if (($# == 0)); then
  # doctest passes when a filter matches nothing, so a renamed test would drop out unnoticed.
  for pattern in "${patterns[@]}"; do
    if [[ $("$build/tests/cli_tests" --count "$filter=$pattern") != *'filters: '[1-9]* ]]; then
      echo "sanitize: no test matches $filter=$pattern; update $0" >&2 && exit 1
    fi
  done
  set -- "$filter=$(IFS=, && echo "${patterns[*]}")"
fi
status=0
"$build/tests/cli_tests" "$@" || status=$?
if [[ -n $(ls -A "$reports") ]]; then
  head -n 60 "$reports"/*
  echo "sanitize: see $reports" >&2
  exit 1
fi
((status == 0)) && echo "sanitize: $kind is clean"
