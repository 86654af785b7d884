"""One plugin binary on the hosts of `make` and `make cuda-host`, whose LibTorch versions differ."""

import re
import subprocess

import conftest
import pytest
from conftest import BUILD, ROOT
from safetensors.torch import load_file

HOSTS = [BUILD / "bin/runtime", ROOT / "build/cuda/bin/runtime"]
STEPS = ["train.steps=3", "optimizer.name=sgd", "optimizer.lr=0.1", "schedule.warmup_steps=0"]


def test_the_hosts_have_different_versions():
    lines = [subprocess.check_output([host, "--version"], text=True) for host in HOSTS]
    assert [re.search(r"LibTorch (\d+\.\d+)", line)[1] for line in lines] == ["2.14", "2.10"]


def check_both_hosts_agree(runtime, monkeypatch, config, plugin):
    # The dataset and the strategies are one binary each, too.
    monkeypatch.setenv("RUNTIME_PLUGIN_PATH", str(BUILD / "lib/runtime/plugins"))
    (runtime.folder / "exp.toml").write_text(f"extends = '{config}'")
    common = [f"model.plugin={plugin}", "run.device=cpu", *STEPS]

    def weights(*settings):
        run, _ = runtime.train(*common, *settings)
        return load_file(next(runtime.export(run).glob("*.safetensors")))

    start = weights("--strategy=none", "train.steps=0")
    updates = []
    for host in HOSTS:
        monkeypatch.setattr(conftest, "PROGRAM", str(host))
        trained = weights("--nproc=4", "--strategy=fsdp,tp=2")
        updates.append({name: trained[name] - start[name] for name in start})
    largest = max(update.norm() for update in updates[0].values())
    assert largest > 0
    for name, update in updates[0].items():
        assert (updates[1][name] - update).norm() <= 1e-3 * max(update.norm(), 1e-3 * largest), name


@pytest.mark.parametrize("name", ["c_model", "custom_kernel"])
def test_an_example(runtime, monkeypatch, name):
    source, build = ROOT / "examples" / name, runtime.folder / "build"
    subprocess.run(
        ["cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={ROOT}/build"], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)
    check_both_hosts_agree(runtime, monkeypatch, source / "exp.toml", build / f"{name}.so")


@pytest.mark.parametrize(
    ("name", "config"),
    [("esm2", "demo.toml"), ("flux_controlnet", "flux/tiny.toml"), ("vlm", "vlm/tiny.toml")],
)
def test_a_shipped_model(runtime, monkeypatch, name, config):
    plugin = BUILD / f"lib/runtime/plugins/{name}.so"
    check_both_hosts_agree(runtime, monkeypatch, ROOT / "configs" / config, plugin)
