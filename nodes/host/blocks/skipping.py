"""`method=paper`'s passes: reads the first block, and skips the block stack by adding its residual."""

from collections.abc import Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ...caching.engine import Branch
from ...caching.paper.residual import ResidualMethod
from ...caching.reasons import Reason
from ..calls import COMPILE_KEY, KEY, Call, Executor, network_of
from ..failures import ours
from ..passes import Passes
from .families import family_of
from .probe import ProbeUnavailable, eager, probes
from .stack import StackPass


@dataclass
class BlockPasses(Passes):
    _has_probe: bool = True

    @property
    def _method(self) -> ResidualMethod:
        assert isinstance(self.engine.method, ResidualMethod)
        return self.engine.method

    def probes(self, call: Call) -> Iterator[Tensor]:
        try:
            if self._has_probe:
                yield from probes(call, self._method.watched)
        except ProbeUnavailable as cause:
            self._has_probe = False
            self._method.log.note(f"The paper's rule cannot run: {cause}.")

    def run(self, executor: Executor, call: Call, branches: list[Branch]) -> list[Tensor]:
        hooked, skip = replace(call, model_options=copy_nested_dicts(call.model_options)), self.engine.skipping
        wrapper = partial(self._model_call, call, {branch.role: branch for branch in branches}, set())
        add_wrapper_with_key(WrappersMP.APPLY_MODEL, KEY, wrapper, hooked.model_options, is_model_options=True)
        if skip:
            hooked.options["wrappers"][WrappersMP.APPLY_MODEL].pop(COMPILE_KEY, None)
        with eager() if skip else nullcontext():
            predictions = executor(*hooked.arguments)
        for branch in branches:
            if not self._method.histories[branch]:
                self._method.unhooked.setdefault(branch, Reason.NO_HOOKS)
        return predictions

    def _model_call(
        self,
        call: Call,
        branches: dict[int, Branch],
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
        with ours():
            method, family = self._method, family_of(network := network_of(executor.class_obj))
            chunks = list(zip(options["cond_or_uncond"], options["uuids"], strict=False))
            tiled = seen.intersection(chunks) or not _is_whole(call, x, chunks)
            seen.update(chunks)
            for branch in branches.values() if tiled or not family else ():
                method.unhooked.setdefault(branch, Reason.TILED if tiled else Reason.NO_HOOKS)
        if not family or any(branch in method.unhooked for branch in branches.values()):
            return executor(x, t, concat, text, control, options, **inputs)

        with ours():
            stack = StackPass(family.blocks(network), method.tokens, family.stream)
            owners = [(branches[index], uuid) for index, uuid in chunks]
            if self.engine.skipping and all(uuid in method.histories[branch] for branch, uuid in owners):
                rows = [self.engine.forecast(branch, x, uuid) for branch, uuid in owners]
                options = stack.replaying(options, torch.cat(rows) if rows[1:] else rows[0])
                del rows
            else:
                options = stack.measuring(options)
        prediction = executor(x, t, concat, text, control, options, **inputs, **family.marker)
        if stack.residual is not None and not stack.skipped:
            with ours():
                for (branch, uuid), residual in zip(owners, stack.residual.chunk(len(chunks)), strict=True):
                    self.engine.observe(branch, x, residual, uuid)
        return prediction


def _is_whole(call: Call, x: Tensor, chunks: list[tuple[int, Hashable]]) -> bool:
    """Whether `x` is the latent itself, or its conditionings' areas, and not some wrapper's tiles."""
    has_areas = any("area" in cond for conds in call.conds for cond in conds or ())
    return len(x) == len(call.x) * len(chunks) and (has_areas or x.shape[2:] == call.x.shape[2:])
