"""For the tests' server: a sampler that reports a run of any length at once, and ways to hold a run part-way."""

import functools
import inspect
import sys
import time
from pathlib import Path

import comfy.model_management
import folder_paths
import torch
from aiohttp import web
from comfy_execution.graph_utils import GraphBuilder
from server import PromptServer

GATES = Path(folder_paths.base_path) / "gates"
PROFILE = "oricache-1-pcoeldbrblbtaeae76zlkcr33au7jdmuygcehpuyanernj6drxy5642jsnzgnfzzkh3jkmzcdze2kgic3zjdpvvgklg7l2fgsfneo7e6xzu3ov4xvuioegeq5ghugadhfzoh7x63prp3yrojo367fzce5mqyspmkno4t5qvifahq"  # noqa: E501


@functools.cache
def _module(name):
    return next(module for key, module in list(sys.modules.items()) if key.endswith(f"oricache.nodes.{name}"))


def _wait_at(gate):
    """Until the test deletes its file of this name."""
    deadline = time.monotonic() + 120
    while (GATES / gate).exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def _send_and_hold(event, data, sid=None, send=PromptServer.instance.send_sync):
    """A miniature's video would be finished before a click arrived."""
    send(event, data, sid)
    if event == "oricache.run" and data["run"]:
        record = _module("reporting.results").record_with(data["run"]["id"])
        _wait_at(f"{len(record.previews)} sections done")


PromptServer.instance.send_sync = _send_and_hold


FRONT_END = Path(folder_paths.base_path) / "newest front end"


@web.middleware
async def _newest_front_end(request, handler):
    """As --front-end-root, for a browser that has the cookie, so that one server serves both."""
    file = FRONT_END / (request.path.lstrip("/") or "index.html")
    if request.cookies.get("front_end") == "newest" and ".." not in file.parts and file.is_file():
        return web.FileResponse(file)
    return await handler(request)


PromptServer.instance.app.middlewares.append(_newest_front_end)


class ScriptedSampler:
    """Computes every third step. A video is made last section first, and its first is restored, with no steps."""

    RETURN_TYPES, FUNCTION = ("LATENT",), "sample"

    @classmethod
    def INPUT_TYPES(cls):
        numbers = {"seed": 0, "steps": 28, "sections": 1}
        widgets = {name: ("INT", {"default": value, "max": 10**9}) for name, value in numbers.items()}
        return {
            "required": {"model": ("MODEL",), **widgets, "prompt": ("STRING", {})},
            "optional": {"after": ("LATENT",)},
        }

    def sample(self, model, seed, steps, sections, prompt, after=None):
        records, store = _module("reporting.record"), _module("reporting.store")
        if not (wrappers := model.get_wrappers("outer_sample", _module("host.patch").KEY)):
            return ({"samples": torch.ones(1, 4, 8, 8)},)
        recording = inspect.getclosurevars(wrappers[0]).nonlocals["recording"]
        if prompt == "stepwise" and steps > 1:
            return [self.sample(model, seed, 1, 1, prompt) for _ in range(steps)][-1]
        with recording("Script", steps * sections) as (record, on_step):
            record.sections = sections
            if sections > 1:
                record.playback = [(n, "later" if n < sections // 2 else prompt) for n in reversed(range(sections))]
                store.announce(record)
            for section in range(sections > 1, sections):
                for index in range(steps):
                    if index % 3 == 1:
                        record.steps[-1].miss = 0.6
                    reason = None if index % 3 and not record.settings.calibrate else records.Reason.PLANNED
                    record.steps.append(records.Step(1 - index / steps, reason, (index - 1) % 3 + 1, 3, section))
                    if steps * sections < 100 or len(record.steps) % 200 == 0:
                        on_step()
                    if len(record.steps) == 2400:
                        store.announce(record)  # so long a run's steps are sent only now and then
                    _wait_at(f"step {len(record.steps)}")
                    comfy.model_management.throw_exception_if_processing_interrupted()
            if record.settings.calibrate:
                record.profile = PROFILE if prompt == "unusual" else None
            if prompt == "fail":
                raise RuntimeError("The script failed.")
        return ({"samples": torch.full((1, 4, 8, 8), record.computed / len(record.steps))},)


class ScriptedClip:
    """Two seconds, as bright and as loud as the latent's first value."""

    RETURN_TYPES, FUNCTION = ("IMAGE", "AUDIO"), "make"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"samples": ("LATENT",), "frames": ("INT", {"default": 1})}}

    def make(self, samples, frames):
        level = float(samples["samples"].flatten()[0])
        tone = level / 2 * torch.sin(torch.arange(32000) / 10)
        return torch.full((frames, 48, 64, 3), level), {"waveform": tone[None, None], "sample_rate": 16000}


class ScriptedWait:
    """Holds a job outside its samplers."""

    RETURN_TYPES, FUNCTION = ("LATENT",), "wait"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"fail": ("BOOLEAN", {"default": False})}, "optional": {"after": ("IMAGE",)}}

    def wait(self, fail, after=None):
        _wait_at("wait")
        if fail:
            raise RuntimeError("The script failed.")
        return ({"samples": torch.zeros(1, 4, 8, 8)},)


class ScriptedStartLoop:
    """As Start Loop in ComfyUI after 0.30: it runs copies of the body, and takes the wires off End Loop."""

    RETURN_TYPES, FUNCTION = ("LATENT",), "start"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"body": ("STRING", {}), "end": ("STRING", {})}, "hidden": {"graph": "DYNPROMPT"}}

    def start(self, body, end, graph):
        copies, latent = GraphBuilder(), None
        for steps in (6, 7):
            copy = copies.node("ScriptedSampler", **graph.get_node(body)["inputs"] | {"steps": steps, "after": latent})
            copy.set_override_display_id(body)
            latent = copy.out(0)
        graph.ephemeral_prompt[end] = {"class_type": "ScriptedEndLoop", "inputs": {}}
        return {"result": (latent,), "expand": copies.finalize()}


class ScriptedEndLoop:
    RETURN_TYPES, FUNCTION = ("LATENT",), "end"

    @classmethod
    def INPUT_TYPES(cls):
        return {"optional": {"samples": ("LATENT",)}}

    def end(self):
        return ({"samples": torch.zeros(1, 4, 8, 8)},)


NODE_CLASS_MAPPINGS = {
    node.__name__: node for node in (ScriptedSampler, ScriptedClip, ScriptedWait, ScriptedStartLoop, ScriptedEndLoop)
}
