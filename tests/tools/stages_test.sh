#!/usr/bin/env bash
# Runs the driver of `make release-check` on stub stages, in a new git repository.
set -euo pipefail
source "$(dirname "$0")/expect.sh"
git init --quiet
mkdir build
echo /build >.gitignore
cat >check <<'END'
set -euo pipefail
source "$ROOT/tools/stages.sh"
stage first 'echo -n 1 >>build/ran; eval "${IN_FIRST:-}"'
stage second 'echo -n 2 >>build/ran; cat build/fixed; true'
stage third 'echo -n 3 >>build/ran; echo into the log'
run_stages build/records "$@"
END
export ROOT=$root

# Ends its output with the numbers of the stages that ran.
check() {
  local status=0
  : >build/ran
  bash check "$@" || status=$?
  echo "ran [$(cat build/ran)]"
  return $status
}
result_of() { bash check --list | awk -v name="$1" '$1 == name { print $2 }'; }

expect 0 'ran []' check --list
expect 0 not-run result_of first
expect 2 'ran []' check first fourth

# A failure does not stop later stages, and only the failed stage runs again.
expect 1 'ran [123]' check
expect 0 failed result_of second
expect 0 'into the log' cat build/records/third.log
expect 1 'ran [2]' check
expect 0 '2 of 3 stages have passed' check first
touch build/fixed
expect 0 'ran [2]' check
expect 0 'ran []' check
expect 0 'ran [13]' check --again '*ir*'

# Results belong to the tree's contents, whether or not those are committed.
git add .
expect 0 'ran []' check
echo new >source
expect 0 outdated result_of first
expect 0 'ran [3]' check third
echo changed >source
expect 0 'ran [123]' check
chmod +x source
expect 0 outdated result_of first

IN_FIRST='echo edited >source' expect 1 'does not count' check first
echo changed >source
expect 0 outdated result_of first

IN_FIRST='bash check third' expect 1 'Another check' check first

# An interrupt ends the running stage and starts no other.
IN_FIRST='exec 9>build/alive; flock 9; kill $PPID; sleep 60' expect 130 'ran [1]' check
expect 0 '' flock --timeout 20 build/alive true
expect 0 interrupted result_of first
expect 0 'ran [123]' check
