#!/usr/bin/env bash
# Usage: environment.sh NAME [COMMAND...]
# Makes sure that .env/NAME matches its file, then runs the command with it first on PATH.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
name=$1
shift
prefix=$root/.env/$name
file=$root/tools/environments/$name.yml
[[ $name == build ]] && file=$root/environment.yml
# Another PyTorch gets a separate environment, since installed programs use the default one.
[[ $name == wheel ]] && prefix+=${TORCH:+-$TORCH}

# An environment holds absolute paths, so a checkout that moved needs a new one.
# Checkouts may share one .env/ through a link.
wanted=$(echo "# $(realpath -m "$prefix")" && sed "${TORCH:+s/- torch==.*/- torch==$TORCH/}" "$file")
if [[ $(cat "$prefix/installed.yml" 2>/dev/null) != "$wanted" ]]; then
  tool=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "The dependencies come from conda-forge, but no micromamba, mamba or conda is on PATH." >&2
    echo "Install micromamba (https://mamba.readthedocs.io; it needs no root), then run this again." >&2
    exit 1
  }
  echo "Installing the $name environment into $prefix" >&2
  rm -rf "$prefix"
  [[ $name == cuda || $name == wheel ]] && export CONDA_OVERRIDE_CUDA=13.0
  mkdir -p "$root/.env" && echo "$wanted" >"$prefix.yml"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create --prefix "$prefix" --file "$prefix.yml" \
    >"$prefix.log" 2>&1 || { tail -n 30 "$prefix.log" >&2 && exit 1; }
  mv "$prefix.yml" "$prefix/installed.yml"
fi

export PATH=$prefix/bin:$PATH ENVIRONMENT_PREFIX=$prefix
if (($# > 0)); then exec "$@"; fi
