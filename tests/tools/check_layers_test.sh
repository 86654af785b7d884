#!/usr/bin/env bash
# Usage: check_layers_test.sh CXX NM
# Runs cmake/check-layers.sh on three tiny layers, where top depends on middle and middle on bottom.
set -euo pipefail
source "$(dirname "$0")/expect.sh"
compiler=$1
export NM=$2

# Usage: check BOTTOM_SOURCE
check() {
  mkdir -p bottom middle top
  for layer in bottom middle top; do echo "int $layer();" >$layer/$layer.h; done
  printf '%b\n' "$1" >bottom/bottom.cpp
  echo 'int middle() { return 2; }' >middle/middle.cpp
  printf '#include "bottom/bottom.h"\nint top() { return bottom(); }\n' >top/top.cpp
  for layer in bottom middle top; do "$compiler" -I. -c $layer/$layer.cpp -o $layer.o; done
  printf '%s\t%s\t%s\n' bottom bottom.o '' middle middle.o bottom top top.o middle >layers.tsv
  bash "$root/cmake/check-layers.sh" layers.tsv
}

expect 0 '' check '#include "bottom/bottom.h"\nint bottom() { return 1; }'
expect 1 'bottom.cpp:1: bottom includes "top/top.h"' check '#include "top/top.h"\nint bottom() { return 1; }'
expect 1 'bottom calls middle()' check 'int middle();\nint bottom() { return middle(); }'
