"""`method=paper`'s passes: reads the first block, and skips the block stack by adding its residual."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import comfy.model_management
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ...caching.engine import Branch
from ...caching.log import Step
from ...caching.paper.residual import ResidualMethod
from ...caching.reasons import Reason
from ..calls import COMPILE_KEY, Call, network_of
from ..passes import KEY, Executor, Passes, Wrap
from .families import family_of
from .probe import ProbeUnavailable, eager, probes
from .stack import StackPass


@dataclass
class BlockPasses(Passes):
    method: ResidualMethod
    shapes: Sequence[Sequence[int]]  # of the latent's streams
    _has_probe: bool = True

    def install(self, wrap: Wrap) -> None:
        wrap(WrappersMP.PREPARE_SAMPLING, self._reserve_memory)

    def _reserve_memory(self, executor: Executor, patcher: Any, shape: Any, *args: Any, **kwargs: Any) -> Any:
        """ComfyUI sizes its reserve by the batch, so the batch is inflated."""
        model, network, settings = patcher.model, network_of(patcher.model), self.method.settings
        family = family_of(network)
        patch = 1 if family and family.patched_latent else getattr(network, "patch_size", 1)
        cells = sum(math.prod(stream[2:]) for stream in self.shapes)
        tokens = self.method.tokens or cells / (patch**2 if isinstance(patch, int) else math.prod(patch))
        width = network.get_submodule(family.probe).in_features if family else 0
        held = 2 + (0 if settings.storage_device else settings.cache_order + 1 + self.method.probes_held)
        cache = held * shape[0] * tokens * width * comfy.model_management.dtype_size(model.get_dtype_inference())
        return executor(patcher, (shape[0] * (1 + cache / model.memory_required(shape)), *shape[1:]), *args, **kwargs)

    def probes(self, call: Call) -> Iterator[Tensor]:
        try:
            if self._has_probe:
                yield from probes(call, self.method.watched)
        except ProbeUnavailable as cause:
            self._has_probe = False
            self.method.log.note(f"The paper's rule cannot run: {cause}.")

    def run(self, executor: Executor, call: Call, branches: list[Branch], step: Step) -> list[Tensor]:
        hooked, skip = replace(call, model_options=copy_nested_dicts(call.model_options)), not step.computed
        by_role = {branch.role: branch for branch in branches}
        wrapper = partial(self._model_call, call, by_role, step.sigma, skip, set())
        add_wrapper_with_key(WrappersMP.APPLY_MODEL, KEY, wrapper, hooked.model_options, is_model_options=True)
        if skip:
            hooked.options["wrappers"][WrappersMP.APPLY_MODEL].pop(COMPILE_KEY, None)
        with eager() if skip else nullcontext():
            predictions = executor(*hooked.arguments)
        for branch in branches:
            if not self.method.histories[branch]:
                self.method.unhooked.setdefault(branch, Reason.NO_HOOKS)
        return predictions

    def _model_call(
        self,
        call: Call,
        branches: dict[int, Branch],
        sigma: float,
        skip: bool,
        seen: set[Hashable],
        executor: Executor,
        x: Tensor,
        t: Tensor,
        concat: Any,
        text: Any,
        control: Any,
        options: dict[str, Any],
        **inputs: Any,
    ) -> Tensor:
        """The APPLY_MODEL wrapper, perhaps in a device's own thread. The rows of `x` are one chunk per conditioning."""
        family = family_of(network := network_of(executor.class_obj))
        chunks = list(zip(options["cond_or_uncond"], options["uuids"], strict=False))
        tiled = seen.intersection(chunks) or not _is_whole(call, x, chunks)
        seen.update(chunks)
        for branch in branches.values() if tiled or not family else ():
            self.method.unhooked.setdefault(branch, Reason.TILED if tiled else Reason.NO_HOOKS)
        if not family or any(branch in self.method.unhooked for branch in branches.values()):
            return executor(x, t, concat, text, control, options, **inputs)

        stack = StackPass(family.blocks(network), self.method.tokens, family.stream)
        owners = [(branches[index], uuid) for index, uuid in chunks]
        if skip and all(uuid in self.method.histories[branch] for branch, uuid in owners):
            rows = [self.method.forecast(branch, uuid, sigma, x.device) for branch, uuid in owners]
            options = stack.replaying(options, torch.cat(rows) if rows[1:] else rows[0])
            del rows
        else:
            options = stack.measuring(options)
        prediction = executor(x, t, concat, text, control, options, **inputs, **family.marker)
        if stack.residual is not None and not stack.skipped:
            for (branch, uuid), residual in zip(owners, stack.residual.chunk(len(chunks)), strict=True):
                self.method.observe(branch, uuid, sigma, residual)
        return prediction


def _is_whole(call: Call, x: Tensor, chunks: list[tuple[int, Hashable]]) -> bool:
    """Whether `x` is the latent itself, or its conditionings' areas, and not some wrapper's tiles."""
    has_areas = any("area" in cond for conds in call.conds for cond in conds or ())
    return len(x) == len(call.x) * len(chunks) and (has_areas or x.shape[2:] == call.x.shape[2:])
