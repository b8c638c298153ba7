"""For the tests' server: a sampler that reports a run of any length at once, and ways to hold a run part-way."""

import sys
import time
from pathlib import Path

import folder_paths
import torch
from server import PromptServer

GATES = Path(folder_paths.base_path) / "gates"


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
    if event == "oricache.framepack" and data["clips"]:
        _wait_at(f"section {data['clips'][-1]['place'] + 1}")


PromptServer.instance.send_sync = _send_and_hold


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
        records, store = _module("caching.record"), _module("reporting.store")
        patch = model.get_wrappers("outer_sample", _module("host.passes").KEY)[0].__self__
        record = records.Record("OriCache", "Script", patch.settings, steps * sections, sections)
        with store.reporting(record, patch.node_id) as on_step:
            if sections > 1:
                record.playback = [(n, "later" if n < sections // 2 else prompt) for n in reversed(range(sections))]
            for section in range(sections > 1, sections):
                for index in range(steps):
                    if index % 3 == 1:
                        record.steps[-1].miss = 0.6
                    reason = None if index % 3 else records.Reason.PLANNED
                    record.steps.append(records.Step(1 - index / steps, reason, (index - 1) % 3 + 1, 3, section))
                    if steps * sections < 100 or len(record.steps) % 200 == 0:
                        on_step()
                    _wait_at(f"step {len(record.steps)}")
            if patch.settings.calibrate:
                profiles = _module("caching.profile")
                part = profiles.Part(1.0, 0.0, (256,), (1.0,), "balanced")
                record.profile = profiles.Profile("Script", f"{seed:b}", (part,)).as_text()
        return ({"samples": torch.zeros(1, 4, 8, 8)},)


NODE_CLASS_MAPPINGS = {"ScriptedSampler": ScriptedSampler}
