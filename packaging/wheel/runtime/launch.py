"""The `runtime` command. It finds pip's libraries, and replaces itself with the program."""

import json
import os
import runpy
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

TREE = Path(__file__).parent
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def folders_of(package: str) -> list[Path]:
    """Finds a package without importing it, which for torch would take seconds."""
    spec = find_spec(package)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]


def check_torch(folders: list[Path]) -> None:
    """pip takes any build of the right version, but the program is linked against one CUDA."""
    needed = json.loads((TREE / "share/runtime/libtorch.json").read_text())
    found = "no PyTorch"
    if folders:
        torch = runpy.run_path(str(folders[0] / "version.py"))
        release, cuda = torch["__version__"].split("+")[0], (torch["cuda"] or "").split(".")[0]
        if (release, cuda) == (needed["version"], needed["cuda"]):
            return
        found = f"PyTorch {torch['__version__']}"
    print(
        f"error: this runtime needs PyTorch {needed['version']} built for CUDA {needed['cuda']}, "
        f"but {sys.prefix} has {found}. Run `pip install --force-reinstall "
        f"torch=={needed['version']}`, or build a wheel for your PyTorch by running "
        "`make wheel TORCH=VERSION` in a checkout",
        file=sys.stderr,
    )
    sys.exit(2)


def main() -> None:
    torch = folders_of("torch")
    check_torch(torch)
    libraries = [TREE / "lib", torch[0] / "lib", *folders_of("pyarrow")]
    libraries += [
        nvidia / part for nvidia in folders_of("nvidia") for part in ("cu13/lib", "cudnn/lib")
    ]
    inherited = os.environ.get("LD_LIBRARY_PATH")
    os.environ["LD_LIBRARY_PATH"] = ":".join([*map(str, libraries), *filter(None, [inherited])])
    os.environ["RUNTIME_LAUNCHER"] = os.path.abspath(sys.argv[0])
    for av in folders_of("av"):
        os.environ.setdefault("RUNTIME_FFMPEG_DIR", str(av.with_name("av.libs")))

    # The wheel's libcurl and OpenSSL would look for their files where they were built.
    os.environ.setdefault("OPENSSL_CONF", os.devnull)
    if not any(map(os.environ.get, CERTIFICATE_VARIABLES)):
        for certifi in folders_of("certifi"):
            os.environ["SSL_CERT_FILE"] = str(certifi / "cacert.pem")

    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = TREE / "bin/runtime"
    os.execv(program, [str(program), *sys.argv[1:]])
