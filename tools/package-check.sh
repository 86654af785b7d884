#!/usr/bin/env bash
# Usage: package-check.sh [clone] [conda]
# Installs the last commit outside the checkout, with `make install` from a clone and as a conda
# package, and uses each as a newcomer would. It needs git, and the system's CMake and compiler.
# REPOSITORY names another git URL than this checkout's.
set -euo pipefail
export DEVICE=cpu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/nothing"

# Runs a command for which FOLDER lies at the checkout's path, with the checkout's .env/ in it. A
# build there finds its objects in ccache, and an empty folder hides the sources from a program.
in_place_of_checkout() {
  mkdir -p "$1/.env"
  unshare --map-root-user --mount sh -c \
    'mount --bind -o ro "$0/.env" "$1/.env" && mount --rbind "$1" "$0" && shift && exec "$@"' "$root" "$@"
}

# Usage: use_installed PREFIX SOURCES FOLDER
use_installed() {
  export PATH=$1/bin:$PATH
  unset RUNTIME_PLUGIN_PATH
  mkdir "$3"
  cd "$3"
  # Every plugin must be installed, and must load.
  diff <(runtime plugins | awk '{ print $2 }' | sort) \
    <(grep -rhoP 'runtime_add_plugin\(\K\w+' "$2/plugins" | sort)

  runtime run "$1/share/runtime/configs/demo.toml" --nproc 2 run.device=cpu train.steps=20
  grep -oP '"loss":\K[0-9.]+' runs/demo/metrics.jsonl | awk '
    NR == 1 { first = $1 }
    END { print "The loss went from " first " to " $1 " in " NR " steps."; exit !(NR == 20 && $1 < 0.9 * first) }'

  runtime new model mine
  cd mine
  cmake -S . -B build
  cmake --build build
  runtime verify exp.toml --nproc 4 --strategy fsdp,tp=2
}

try() {
  in_place_of_checkout "$work/nothing" bash -euo pipefail -c "$(declare -f use_installed); use_installed \"\$@\"" \
    use_installed "$1" "$work/clone" "$1-home"
}

check_clone() {
  "$root/tools/environment.sh" build
  cmp -s {"$root","$work/clone"}/environment.yml || {
    echo "The clone shares .env/build, so environment.yml must be committed first." >&2
    exit 1
  }
  in_place_of_checkout "$work/clone" make -C "$root" install PREFIX="$work/installed"
  mv "$work/installed" "$work/moved"
  try "$work/moved"
}

check_conda() {
  local channel=$root/build/conda tool
  tool=$(command -v micromamba || command -v mamba || command -v conda)
  rm -rf "$channel"
  make -C "$root" package RECIPE="$work/clone/packaging/conda" ARGS="--package-format conda:1"
  "$tool" create --yes --quiet --prefix "$work/conda" --override-channels \
    --channel "file://$channel" --channel conda-forge "file://$channel::runtime"
  if ldd "$work"/conda/{bin/runtime,lib/runtime/plugins/*.so} | grep -F -e "$root/" -e 'not found'; then
    echo "The package needs these libraries from outside its environment." >&2
    exit 1
  fi
  try "$work/conda"
}

(($# > 0)) || set -- clone conda
for way; do
  [[ $way == clone || $way == conda ]] || {
    echo "Expected clone or conda, got $way." >&2
    exit 2
  }
done
git clone --quiet "${REPOSITORY:-file://$root}" "$work/clone"
cd "$work"
for way; do
  echo "== Installed by way of $way"
  "check_$way"
done
echo "package-check: passed ($*)"
