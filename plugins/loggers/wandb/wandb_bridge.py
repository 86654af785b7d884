"""Passes the calls of wandb.cpp on to the wandb client. Standard input is a socket to the plugin."""

import html
import json
import os
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import Any


class Bridge:
    def __init__(self) -> None:
        self.run: Any = None

    def start(
        self, folder: str, id: str, task: str, options: dict[str, Any], config: dict[str, Any]
    ) -> str:
        logs = Path(folder, "logs")
        logs.mkdir(exist_ok=True)
        # The client must not print into the progress bar, nor keep a pipe open after the job.
        with (logs / "wandb.log").open("a") as log:
            for output in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), output.fileno())
        try:
            import wandb
        except ImportError as error:
            advice = "run `pip install wandb pillow`, or set RUNTIME_PYTHON"
            raise RuntimeError(f"{sys.executable}: {error}; {advice}") from None

        options.setdefault("project", os.environ.get("WANDB_PROJECT", "runtime"))
        options.setdefault("name", os.environ.get("WANDB_NAME", Path(folder).name))
        id = os.environ.get("WANDB_RUN_ID", id)
        # A task may run while training goes on, and a W&B run takes one writer at a time.
        if task:
            id, options["name"] = f"{id}-{task}", f"{options['name']}-{task}"
        self.run = wandb.init(
            id=id,
            resume="allow",
            dir=os.environ.get("WANDB_DIR", folder),
            job_type=task or "train",
            config=config,
            allow_val_change=True,
            settings=wandb.Settings(console="off", x_stats_pid=os.getppid()),
            **options,
        )
        # W&B drops a line whose own step is not the latest, as after a resume or for a validation.
        self.run.define_metric("step", hidden=True)
        self.run.define_metric("*", step_metric="step")
        if self.run.offline:
            return f"W&B is offline; `wandb sync --append {Path(self.run.dir).parent}` uploads this"
        return f"logging to {self.run.url}"

    def metrics(self, step: int, values: dict[str, float | str]) -> None:
        self.run.log({"step": step} | {name: float(value) for name, value in values.items()})

    def images(self, step: int, group: str, files: list[str]) -> None:
        import wandb

        images = [wandb.Image(file, caption=Path(file).stem) for file in files]
        self.run.log({"step": step, group: images})

    def texts(self, step: int, group: str, files: list[str]) -> None:
        import wandb

        pages = {
            f"{group}/{file.stem}": wandb.Html(
                f"<pre>{html.escape(file.read_text('utf-8', 'replace'))}</pre>"
            )
            for file in map(Path, files)
        }
        self.run.log({"step": step} | pages)

    def finish(self, exit_status: int) -> None:
        run, self.run = self.run, None
        if run is None:
            return
        # A signal or a time limit has stopped the job, which can resume.
        if exit_status > 128:
            run.mark_preempting()
        run.finish(exit_code=exit_status)


def main() -> None:
    plugin = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Other ranks notice the job's death by its connections, so none may stay open here.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != plugin.fileno():
            os.closerange(descriptor, descriptor + 1)
    # A scheduler signals every process, but the job still has its last steps to report.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    bridge = Bridge()
    try:
        for line in plugin.makefile("rb"):
            if not line.endswith(b"\n"):
                break
            arguments = json.loads(line)
            try:
                answer = {"note": getattr(bridge, arguments.pop("call"))(**arguments) or ""}
            except Exception as error:  # noqa: BLE001 The plugin shows it as a warning.
                traceback.print_exc()
                answer = {"error": str(error).encode(errors="replace").decode()}
            plugin.sendall(json.dumps(answer).encode() + b"\n")
    except ConnectionError:
        pass
    finally:
        bridge.finish(1)


if __name__ == "__main__":
    main()
