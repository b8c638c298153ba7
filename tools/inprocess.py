"""Starts ComfyUI inside this process, with no server, and imports the pack as `oricache`."""

import gc
import importlib
import importlib.util
import sys
from typing import Any

from environment import MINIATURES, ROOT, host_dir


def start() -> None:
    if "oricache" in sys.modules:
        return
    # The host goes first: the pack's `nodes` folder has the name of one of its modules.
    sys.path[:0] = [str(host_dir()), str(MINIATURES.parent)]
    gc.disable()  # the imports make a million objects that live for good, and each collection would visit them all
    import torch
    from comfy.cli_args import args

    args.cpu = not (torch.cuda.is_available() or torch.backends.mps.is_available())
    args.use_pytorch_cross_attention = True
    for module in ("utils.install_util", "nodes"):
        importlib.import_module(module)
    spec = importlib.util.spec_from_file_location("oricache", ROOT / "__init__.py")
    assert spec and spec.loader
    sys.modules["oricache"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["oricache"])
    gc.freeze()
    gc.enable()


def run_node(path: str, *args: Any, **inputs: Any) -> Any:
    """The first output of a V3 node, named as `module.Class`."""
    module, name = path.rsplit(".", 1)
    return getattr(importlib.import_module(module), name).execute(*args, **inputs)[0]
