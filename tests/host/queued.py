"""Samples as if ComfyUI were running a queued prompt."""

import contextlib

from comfy_execution.graph import DynamicPrompt
from comfy_execution.progress import reset_progress_state
from comfy_execution.utils import CurrentNodeContext


@contextlib.contextmanager
def running(node, wired_to="model", **others):
    """`node` feeds this input of the sampler. `others` are more nodes, by id."""
    sampler = {"class_type": "KSamplerAdvanced", "inputs": {wired_to: ["node", 0], "start_at_step": 5}}
    reset_progress_state("prompt", DynamicPrompt({"sampler": sampler, "node": node, **others}))
    with CurrentNodeContext("prompt", "sampler"):
        yield
