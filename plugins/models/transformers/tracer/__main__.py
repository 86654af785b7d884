"""Usage: python TRACER [FOLDER [PARENT]]

Traces the model whose config.json is in FOLDER. Without a folder, it only prints the releases that
it would use, which is quick. If the process PARENT ends first, the folder is deleted.
"""

import os
import shutil
import signal
import sys
import threading
import time
from importlib import metadata
from pathlib import Path


def end_with_parent(parent: int, folder: Path) -> None:
    """An interrupted run leaves neither this process nor the plugin's scratch folder behind."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def main() -> int:
    try:
        versions = {name: metadata.version(name) for name in ("transformers", "torch")}
    except metadata.PackageNotFoundError as error:
        print(f"it lacks {error.name}")
        return 1
    if int(versions["transformers"].split(".")[0]) < 5:
        print(f"it has transformers {versions['transformers']}, which is too old")
        return 1
    if len(sys.argv) < 2:
        print(" and ".join(f"{name} {version}" for name, version in versions.items()))
        return 0
    folder = Path(sys.argv[1])
    if len(sys.argv) > 2:
        end_with_parent(int(sys.argv[2]), folder)
    from runtime_tracer.command import run

    return run(folder)


sys.exit(main())
