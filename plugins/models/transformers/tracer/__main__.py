"""Usage: python TRACER [FOLDER]

Traces the model whose config.json is in FOLDER. Without a folder, it only prints the releases that
it would use, which is quick.
"""

import sys
from importlib import metadata
from pathlib import Path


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
    from runtime_tracer.command import run

    return run(Path(sys.argv[1]))


sys.exit(main())
