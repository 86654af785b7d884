#!/usr/bin/env bash
# Usage: environment.sh wheel bundle-check.sh
# Builds build/bundle.tar.xz against PyTorch's wheel with no network, and checks it on the CPU.
set -euo pipefail
bundle=$(cd "$(dirname "$0")/.." && pwd)/build/bundle.tar.xz
node=$(mktemp -d)
trap 'rm -rf "$node"' EXIT
tar -xf "$bundle" -C "$node"
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
unshare --map-root-user --net sh -c 'ip link set lo up && make -C "$0/runtime" gpu-check ARGS=--device=cpu' "$node"
