"""Makes two nodes out of network namespaces, joined by a link whose rate can be limited."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

INTERFACE = "link0"
ADDRESSES = ["192.0.2.1", "192.0.2.2"]
BURST_BYTES = 1 << 17  # two packets of TCP segmentation offload
QUEUE_BYTES = 1 << 26  # so that no packet is dropped
FULL_SPEED = 1e10  # in bytes per second, more than the kernel moves


def call(command: str) -> str:
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Nodes:
    names: tuple[str, ...]

    def on(self, node: int, command: list[str]) -> list[str]:
        return ["ip", "netns", "exec", self.names[node], *command]

    def bytes_sent(self) -> list[int]:
        shown = (call(f"ip -n {name} -json -stats link show {INTERFACE}") for name in self.names)
        return [json.loads(text)[0]["stats64"]["tx"]["bytes"] for text in shown]

    def limit(self, bytes_per_second: float) -> None:
        rate = f"rate {bytes_per_second:.0f}bps burst {BURST_BYTES} limit {QUEUE_BYTES}"
        for name in self.names:
            call(f"tc -n {name} qdisc replace dev {INTERFACE} root tbf {rate}")


@contextmanager
def two_nodes() -> Iterator[Nodes]:
    """Needs root. The namespaces reach nothing but each other."""
    names = tuple(f"runtime-bench-{os.getpid()}-{node}" for node in range(2))
    with ExitStack() as undo:
        for name in names:
            call(f"ip netns add {name}")
            undo.callback(call, f"ip netns delete {name}")
        call(f"ip -n {names[0]} link add {INTERFACE} type veth peer {INTERFACE} netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            call(f"ip -n {name} address add {address}/24 dev {INTERFACE}")
            for interface in (INTERFACE, "lo"):
                call(f"ip -n {name} link set {interface} up")
        yield Nodes(names)
