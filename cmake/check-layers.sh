#!/usr/bin/env bash
# Usage: check-layers.sh TABLE
# Fails if a layer includes a header, or calls a function, of a layer that it does not depend on.
# Each line of TABLE has a layer's folder, its static library and its dependencies, between tabs.
set -euo pipefail

facts() {
  while IFS=$'\t' read -r folder library dependencies; do
    printf 'layer\t%s\t%s\n' "${folder##*/}" "$dependencies"
    { grep -rnE --include='*.h' --include='*.cpp' '^#include "' "$folder" || true; } |
      sed -E 's/^(.*):#include "(.*)".*/include\t\1\t\2/'
    "${NM:-nm}" --demangle --extern-only "$library" |
      sed -nE 's/^ +U (.*)/needs\t\1/p; s/^[0-9a-f]+ [TDBR] (.*)/defines\t\1/p'
  done <"$1"
}

facts "$1" | awk -F '\t' '
  function complain(message) { print "error: " message >"/dev/stderr"; failed = 1 }
  $1 == "layer" {
    layer = $2
    layers[layer] = may_use[layer, layer] = 1
    count = split($3, dependencies, " ")
    for (i = 1; i <= count; i++)
      for (other in layers) if ((dependencies[i], other) in may_use) may_use[layer, other] = 1
  }
  $1 == "include" { includes[layer, $2, $3] = 1 }
  $1 == "needs" { needs[layer, $2] = 1 }
  $1 == "defines" { owner[$2] = layer }
  END {
    for (key in includes) {
      split(key, use, SUBSEP)
      split(use[3], path, "/")
      if (!((use[1], path[1]) in may_use))
        complain(use[2] ": " use[1] " includes \"" use[3] "\", but does not depend on " path[1])
    }
    for (key in needs) {
      split(key, use, SUBSEP)
      if (use[2] in owner && !((use[1], owner[use[2]]) in may_use))
        complain(use[1] " calls " use[2] ", but does not depend on " owner[use[2]])
    }
    if (failed) print "Move that code down, or pass it in. See docs/architecture.md." >"/dev/stderr"
    exit failed
  }'
