"""Runs the program and huggingface_hub as processes that share one cache."""

import os
import socket
import subprocess
import sys

from conftest import PROGRAM


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def cache_of(runtime):
    return runtime.folder / "cache/huggingface/hub"


def start(runtime, *arguments, stderr=subprocess.PIPE, **variables):
    return subprocess.Popen(
        [PROGRAM, *arguments],
        cwd=runtime.folder,
        env=os.environ | {"XDG_CACHE_HOME": str(runtime.folder / "cache")} | variables,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def finish(process):
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    return out


def library(runtime, code):
    """In a process of its own, since it reads the environment only once."""
    return subprocess.run(
        [sys.executable, "-c", f"from huggingface_hub import *\n{code}"],
        env=os.environ | {"XDG_CACHE_HOME": str(runtime.folder / "cache")},
        stdout=subprocess.PIPE,
        text=True,
        timeout=120,
        check=True,
    ).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]
