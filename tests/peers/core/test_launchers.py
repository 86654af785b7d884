"""The real torchrun and mpirun, two network namespaces, a disk that is really full, and a soak."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from conftest import PROGRAM, ROOT

SETTINGS = ["data.plugin=synthetic", "data.shape={length=12}", "model.hidden_size=16"]
SETTINGS += ["model.num_hidden_layers=2", "model.num_attention_heads=2", "train.steps=4"]
SETTINGS += ["run.threads=1", "run.startup_timeout_seconds=60", "--strategy=fsdp"]
RUN = [PROGRAM, "run", "exp.toml", "run.dir=launched", *SETTINGS]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]


@pytest.fixture
def start(runtime):
    (runtime.folder / "exp.toml").write_text('[run]\ndevice = "cpu"\n[model]\nplugin = "esm2"\n')
    started = []

    def start_command(*command):
        started.append(
            subprocess.Popen(command, cwd=runtime.folder, stderr=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start_command
    for process in started:
        process.kill()
        process.wait()


def finish(process, status=0):
    output = process.communicate(timeout=120)[1]
    assert process.returncode == status, output
    return output


def read_until(process, text):
    assert any(text in line for line in process.stderr)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def check_equals_own_launcher(runtime, ranks, steps=4):
    expected, lines = runtime.train(*SETTINGS, f"--nproc={ranks}", f"train.steps={steps}")
    got = runtime.folder / "launched"
    losses = [json.loads(line)["loss"] for line in (got / "metrics.jsonl").read_text().splitlines()]
    assert losses == [line["loss"] for line in lines]
    last = f"checkpoints/step-{steps}/rank-{ranks - 1:05}.safetensors"
    assert (got / last).read_bytes() == (expected / last).read_bytes()


def test_torchrun_restarts_a_killed_rank_from_the_checkpoint(runtime, start):
    local = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"]
    saving = ["train.steps=200", "checkpoint.every_steps=5", "checkpoint.keep=1"]
    job = start(*TORCHRUN, *local, "--max-restarts=1", *RUN, *saving, "checkpoint.resume=never")
    read_until(job, "saved ")
    log = (runtime.folder / "launched/logs/rank-1.log").read_text()
    os.kill(int(log.split("is process ")[1].split()[0]), 9)
    assert "resuming after step" in finish(job)
    check_equals_own_launcher(runtime, 2, steps=200)


def test_torchrun_with_two_agents(runtime, start):
    job = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    for agent in [start(*TORCHRUN, *job, f"--node-rank={i}", *RUN) for i in range(2)]:
        finish(agent)
    check_equals_own_launcher(runtime, 2)


def test_ranks_die_with_torchrun(runtime, start):
    local = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"]
    job = start(*TORCHRUN, *local, *RUN, "train.steps=5000")
    read_until(job, "step 2/")
    job.kill()
    assert "step 5000/" not in finish(job, status=-9)  # the ranks hold the pipe open


def test_mpirun(runtime, start):
    finish(start("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3", *RUN))
    check_equals_own_launcher(runtime, 3)


@pytest.fixture
def namespaces():
    """Two nodes, 10.77.0.1 and 10.77.0.2, with a cable between them and no other network."""
    names = [f"runtime-test-{os.getpid()}-{i}" for i in range(2)]

    def ip(*arguments):
        return subprocess.run(["ip", *arguments], capture_output=True, check=False).returncode == 0

    try:
        if shutil.which("ip") is None or not all(ip("netns", "add", name) for name in names):
            pytest.skip("network namespaces need root and iproute2")
        cable = ["cable", "type", "veth", "peer", "cable", "netns", names[1]]
        assert ip("-n", names[0], "link", "add", *cable)
        for i, name in enumerate(names):
            assert ip("-n", name, "address", "add", f"10.77.0.{i + 1}/24", "dev", "cable")
            assert all(ip("-n", name, "link", "set", link, "up") for link in ("lo", "cable"))
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names if shutil.which("ip") else []:
            ip("netns", "delete", name)


def on_node(index, master="10.77.0.1"):
    return ["--nnodes=2", f"--node-rank={index}", f"--master-addr={master}", "--nproc=2"]


# On many systems the first node's own name leads to 127.0.1.1 there.
@pytest.mark.parametrize("own_name", ["10.77.0.1", "127.0.1.1"])
def test_two_network_namespaces(runtime, start, namespaces, own_name):
    second = start(*namespaces[1], *RUN, *on_node(1))
    finish(start(*namespaces[0], *RUN, *on_node(0, own_name)))
    finish(second)
    check_equals_own_launcher(runtime, 4)


def test_a_name_that_resolves_to_every_interface_of_the_first_node(runtime, start, namespaces):
    """As with nss-myhostname. The other node can reach only the last of the addresses."""
    hidden = ["169.254.0.1", "10.76.0.1"]
    for address in hidden:
        finish(start(*namespaces[0], "ip", "address", "add", f"{address}/32", "dev", "lo"))
    (runtime.folder / "hosts").write_text("".join(f"{a} first\n" for a in [*hidden, "10.77.0.1"]))
    with_names = ["sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh"]
    second = start(*namespaces[1], *RUN, *on_node(1))
    finish(start(*namespaces[0], "unshare", "--mount", *with_names, *RUN, *on_node(0, "first")))
    finish(second)


def test_a_pulled_cable_ends_both_nodes(start, namespaces):
    endless = ["train.steps=1000000", "run.timeout_seconds=2"]
    nodes = [start(*namespaces[i], *RUN, *endless, *on_node(i)) for i in range(2)]
    read_until(nodes[0], "step 2/")
    finish(start(*namespaces[1], "ip", "link", "set", "cable", "down"))
    assert "ranks 2-3: it does not answer" in finish(nodes[0], status=1)
    assert "rank 0 does not answer" in finish(nodes[1], status=1)


def test_a_full_disk_leaves_the_earlier_checkpoints(runtime, start):
    (runtime.folder / "small").mkdir()
    script = 'mount -t tmpfs -o size=400k none small && "$@"; s=$?; cp -r small kept; exit $s'
    saving = ["checkpoint.dir=small", "checkpoint.every_steps=1", "train.steps=9", "--nproc=2"]
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    output = finish(start("unshare", "--mount", "sh", "-c", script, "sh", *RUN, *saving), status=1)
    assert "No space left on device" in output and "cannot save step" in output
    assert "resuming after step" in finish(start(*RUN, *saving, "checkpoint.dir=kept"))
    assert not list(runtime.folder.glob("kept/*.damaged"))


def test_a_short_soak():
    soak = [sys.executable, ROOT / "tools/soak.py", "--kills=10", f"--program={PROGRAM}"]
    subprocess.run(soak, check=True, timeout=600)
