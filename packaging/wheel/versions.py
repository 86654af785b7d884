"""The wheel's version, and the versions of the libraries that it was linked against."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path


def dynamic_metadata(_settings: Mapping[str, object], _project: object) -> dict[str, object]:
    cmake = (Path(__file__).parents[2] / "CMakeLists.txt").read_text()
    torch, pyarrow = version("torch").split("+")[0], version("pyarrow").split(".")[0]
    # This PyAV ships the major versions of FFmpeg's libraries that wheel.yml has the headers of.
    av = 'av==19.*; python_version >= "3.12"'
    return {
        "version": re.findall(r"project\(runtime VERSION (\S+)", cmake)[0],
        # Neither library keeps its C++ ABI from one release to the next.
        "dependencies": [f"torch=={torch}", f"pyarrow=={pyarrow}.*", av, "certifi"],
    }
