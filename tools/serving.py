"""Runs a ComfyUI server on loopback, in a folder of its own, and queues workflows on it."""

import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from environment import MINIATURES, ROOT, host_dir

PACK_NAME, MINIATURES_NAME = "oricache", "oricache-miniatures"
START_SECONDS = 300
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def copy_pack(custom_nodes: Path) -> None:
    left_out = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "tests", "tools", "output", "dist")
    shutil.copytree(ROOT, custom_nodes / PACK_NAME, ignore=left_out)


@dataclass(frozen=True)
class Server:
    url: str
    base: Path
    keep: Path

    def call(self, path: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        try:
            with _direct.open(self.url + path, data, timeout=60) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"ComfyUI refused {path}: {error.read().decode()}") from None

    def queue(self, prompt: dict[str, Any], workflow: dict[str, Any] | None = None) -> str:
        extras = {"extra_pnginfo": {"workflow": workflow}} if workflow else {}
        answer = self.call("/prompt", {"prompt": prompt, "extra_data": extras})
        if answer["node_errors"]:
            raise RuntimeError(f"ComfyUI refused part of the workflow: {answer['node_errors']}")
        return answer["prompt_id"]

    def wait(self, prompt_id: str) -> dict[str, Any]:
        """The prompt's history entry."""
        while not (history := self.call(f"/history/{prompt_id}")):
            time.sleep(0.05)
        return history[prompt_id]

    def run(self, prompt: dict[str, Any], workflow: dict[str, Any] | None = None) -> dict[str, Any]:
        """The outputs, by node id."""
        entry = self.wait(self.queue(prompt, workflow))
        if entry["status"]["status_str"] != "success":
            failure = entry["status"]["messages"][-1][1]
            raise RuntimeError(f"{failure['node_type']} failed: {failure.get('exception_message', 'cancelled')}")
        return entry["outputs"]

    def path_of(self, output: dict[str, str]) -> Path:
        root = self.keep if output["type"] == "output" else self.base
        return root / output["type"] / output["subfolder"] / output["filename"]


@contextmanager
def serve(base: Path, install: Callable[[Path], None] = copy_pack, keep: Path | None = None) -> Iterator[Server]:
    """Works in the empty folder `base`, and saves pictures and workflows in `keep`, if given.

    Nothing of the ComfyUI's own models, nodes or settings is read or changed.
    """
    import torch

    keep = (keep or base).resolve()
    for folder in (base / "custom_nodes", base / "input", keep / "user"):
        folder.mkdir(parents=True, exist_ok=True)
    install(base / "custom_nodes")
    shutil.copytree(MINIATURES, base / "custom_nodes" / MINIATURES_NAME, ignore=shutil.ignore_patterns("weights"))
    shutil.copytree(MINIATURES / "weights", base / "models" / "diffusion_models")
    shutil.copy(MINIATURES / "start.png", base / "input")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, str(host_dir() / "main.py"), "--listen", "127.0.0.1", "--port", str(port)]
    command += ["--base-directory", str(base), "--database-url", "sqlite:///:memory:", "--preview-method", "latent2rgb"]
    command += ["--output-directory", str(keep / "output"), "--user-directory", str(keep / "user")]
    command += ["--disable-api-nodes", "--disable-auto-launch", "--use-pytorch-cross-attention"]
    command += [] if torch.cuda.is_available() or torch.backends.mps.is_available() else ["--cpu"]
    server, log = Server(f"http://127.0.0.1:{port}", base, keep), base / "server.log"
    with log.open("w") as stream, subprocess.Popen(command, stdout=stream, stderr=subprocess.STDOUT) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"ComfyUI did not start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


def _answers(server: Server) -> bool:
    try:
        return bool(server.call("/system_stats"))
    except OSError:
        return False
