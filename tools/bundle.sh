#!/usr/bin/env bash
# Packs the wheel of build/dist with what `make gpu-check` needs, as build/bundle.tar.xz.
set -euo pipefail
cd "$(dirname "$0")/.."
limit_bytes=50000000

# The wheel is compressed already, so a higher level would only take longer.
XZ_OPT=-0 tar -cJf build/bundle.tar.xz --exclude=__pycache__ --transform='s|^build/dist/||;s|^|runtime/|' \
  Makefile README.md bench configs data tools/{default-device.sh,gpu-check.sh,gpu_check} build/dist/*.whl
bytes=$(stat -c %s build/bundle.tar.xz)
echo "build/bundle.tar.xz: $((bytes / 1000000)) MB"
((bytes < limit_bytes)) || { echo "That is over the limit of $((limit_bytes / 1000000)) MB." >&2 && exit 1; }
echo "On the node: tar -xf bundle.tar.xz && make -C runtime gpu-check"
