"""A real S3 server, SeaweedFS, on the loopback address. Tests and benchmarks share it."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from pyarrow import fs

WEED = Path(__file__).resolve().parents[1] / ".env/services/bin/weed"
BUCKET = "bucket"
KEY_ID, SECRET = "the-key-id", "the-secret-that-must-not-leak"
SERVICES = ["master", "volume", "filer", "s3"]
START_SECONDS = 120


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listening.getsockname()[1] for listening in held]


class S3Server:
    """`files` is pyarrow's client of it, and `environment` points the program at it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        self.ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.port = self.ports["s3.port"]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "absent"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "absent"),
            "no_proxy": "127.0.0.1",
        }
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # pyarrow's client reads it too.
        self.files: Any = fs.S3FileSystem(
            access_key=KEY_ID,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )

    def start(self) -> None:
        command = [str(WEED), "server", "-s3", "-dir=.", "-s3.config=s3.json"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += ["-s3.port.iceberg=0", "-master.peers=none", "-volume.max=100"]
        command += ["-master.volumeSizeLimitMB=4000", "-volume.minFreeSpace=100MiB"]
        command += [f"-{flag}={port}" for flag, port in self.ports.items()]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env={}, stdout=log, stderr=log
            )
        deadline = time.monotonic() + START_SECONDS
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"SeaweedFS did not start; see {self.folder / 'log'}")
            time.sleep(0.05)
        self.files.create_dir(BUCKET)

    def answers(self) -> bool:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=5)
        try:
            connection.request("GET", "/status")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        for service in SERVICES:  # No flag moves these sockets.
            port = self.ports[f"{service}.port.grpc"]
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()
