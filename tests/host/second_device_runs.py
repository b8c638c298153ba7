"""Samples on the simulated device and on the CPU, and prints what happened as JSON, for `test_second_device.py`."""

import json
import sys
from contextlib import contextmanager
from unittest.mock import patch

import inprocess

inprocess.start()

import comfy.model_management as management  # noqa: E402
import comfy.samplers  # noqa: E402
import second_device  # noqa: E402
import torch  # noqa: E402
from miniatures import kit, video_kit, words  # noqa: E402
from oricache.nodes.reporting import store  # noqa: E402
from second_device import DEVICE, EVENTS  # noqa: E402


def picture(model, sampler="euler", **settings):
    return kit.sample(kit.cached(model, **settings), 12, batch=1, size=(8, 8), sampler=sampler)


def video(model, **settings):
    guided = {"cfg": 2.0, "cfg_rescale": 0.5, "negative": words.conditioning("")}
    return video_kit.sample(model, 2, size=2, steps=8, **guided | settings)


@contextmanager
def host_on_device():
    """The weights are there already. `in_training` turns off ComfyUI's own kernels, which know only real devices."""
    stand_ins = {
        "load_models_gpu": lambda *_, **__: None,
        "get_free_memory": lambda *_, **__: 1 << 34,
        "get_torch_device_name": lambda _: "simulated",
        "synchronize": lambda: second_device.report("wait"),
        "in_training": True,
    }
    with patch.multiple(management, **stand_ins), second_device.in_use():
        yield


def marking(owner, name, before=None, after=None):
    """Puts marks among the events, around each call of a method."""
    method = getattr(owner, name)

    def marked(*args, **kwargs):
        EVENTS.extend([(before, "")] if before else [])
        try:
            return method(*args, **kwargs)
        finally:
            EVENTS.extend([(after, "")] if after else [])

    return patch.object(owner, name, marked)


def run(node, settings):
    load, sample = {"picture": (lambda: kit.load("flux"), picture), "video": (video_kit.load, video)}[node]
    expected = sample(load(), **settings)
    model = load()
    model.patch_model(model.load_device)
    EVENTS.clear()
    with (
        host_on_device(),
        marking(comfy.samplers.CFGGuider, "__call__", before="evaluation"),
        marking(comfy.samplers.KSAMPLER, "sample", after="end"),
    ):
        result = sample(second_device.move(model), **settings)
    return {"events": list(EVENTS), "error": float((result - expected).norm() / expected.norm())}


def spellings():
    """What the device makes of each way to wait or to go wrong, when the pack is the caller."""
    found = {}
    for code in json.loads(sys.argv[2]):
        EVENTS.clear()
        with second_device.in_use():
            names = {"torch": torch, "x": torch.ones(2, 2).to(DEVICE), "cpu": torch.ones(2, 2)}
            eval(compile(code, store.__file__, "eval"), names)
        found[code] = sorted({kind for kind, _ in EVENTS})
    return found


if __name__ == "__main__":
    torch.inference_mode = torch.no_grad  # under which the dispatcher would not see the parts of composite operations
    runs = {name: run(*case) for name, case in json.loads(sys.argv[1]).items()}
    print(json.dumps({"runs": runs, "spellings": spellings()}))
