#!/usr/bin/env bash
# Usage: lint.sh [FILE...]
# Runs the formatters and linters over all code, tests included. FILE narrows clang-tidy only.
set -euo pipefail
cd "$(dirname "$0")/.."
sources() {
  find . -regextype egrep \( -name '.?*' -o -name build -o -name 'build-*' -o -name runs \) -prune \
    -o -type f -regex ".*\.($1)" -printf '%P\n'
}

sources 'c|cpp|h|hpp' | xargs clang-format --dry-run --Werror
ruff format --check .
ruff check .
for folder in bench tools packaging/wheel plugins/models/transformers/tracer plugins/loggers/wandb; do
  .env/peers/bin/mypy "$folder"
done

if (($# == 0)); then set -- $(sources 'c|cpp'); fi
.env/peers/bin/python tools/tidy.py --build "${CPU_BUILD:-build}" --build build/cuda-check "$@"
echo "lint: clean"
