#!/usr/bin/env bash
# Usage: environment.sh wheel bundle-check.sh
# As a new user, outside the checkout: installs the wheel into a new virtual environment, trains the
# demo and builds a plugin. Then checks the bundle there on the CPU, with no network.
set -euo pipefail
build=$(cd "$(dirname "$0")/.." && pwd)/build
node=$(mktemp -d)
trap 'rm -rf "$node"' EXIT
cd "$node"
export CUDA_VISIBLE_DEVICES= XDG_CACHE_HOME=$node/cache
python -m venv venv
PATH=$node/venv/bin:${PATH#"$ENVIRONMENT_PREFIX/bin:"}

pip install --quiet "$build"/dist/*.whl
runtime --version | grep CUDA
tree=$(python -c 'import runtime; print(runtime.__path__[0])')
runtime run "$tree/share/runtime/configs/demo.toml" --nproc 2 log.every_steps=40
python -c 'import pyarrow as a, pyarrow.parquet as p; p.write_table(a.table({"sequence": ["MKTAYIAK"] * 20}), "a.parquet")'
runtime run "$tree/share/runtime/configs/demo.toml" run.dir=parquet data.path=a.parquet train.steps=11
# The plugins find PyAV's libraries by the major versions of the headers that they were built with.
for library in avformat swscale; do
  major=$(grep -oP '_VERSION_MAJOR +\K\d+' "$ENVIRONMENT_PREFIX/include/lib$library/version_major.h" | head -n 1)
  ls "$tree"/../av.libs/lib$library-*.so."$major".*
done
runtime new model mine
cmake -S mine -B mine/build --log-level=WARNING && cmake --build mine/build
(cd mine && runtime verify exp.toml --nproc 2 --strategy fsdp)

# A node's pyarrow may be of another version.
pip install --quiet transformers pillow 'pyarrow<25' --no-warn-conflicts
cp a.parquet b.parquet
refusal=$(! runtime run "$tree/share/runtime/configs/demo.toml" run.dir=refused data.path=b.parquet 2>&1)
grep 'Parquet library does not load' <<<"$refusal"
pip uninstall --quiet --yes runtime
tar -xf "$build/bundle.tar.xz"
unshare --map-root-user --net sh -c 'ip link set lo up && make -C runtime gpu-check ARGS=--device=cpu'
