"""`method=paper`: the published rule on the whole probe, skipping the block stack and adding its residual."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ..caching.forecast import History
from ..caching.oricache import Accumulator, ProbeTrack, score
from ..caching.record import Reason, Record, Step
from ..caching.settings import OriCacheSettings
from .blocks import MEASURING, StackPass
from .calls import Call
from .families import block_keys, network_of
from .probe import ProbeUnavailable, eager

MAX_LAMBDA = 100.0  # only a gap in sigma near zero reaches it


@dataclass
class ResidualLane:
    histories: dict[Hashable, History] = field(default_factory=dict)  # by the conditioning's uuid
    fault: Reason | None = None

    @property
    def peaks(self) -> list[Tensor]:
        return [peak for history in self.histories.values() for peak in history.peaks]

    def obstacle(self, sigma: float, peak: float) -> Reason | None:
        if self.fault or not self.histories:
            return self.fault or Reason.CHANGED
        fits = all(past.stays_finite(past.weights(sigma, MAX_LAMBDA), peak) for past in self.histories.values())
        return None if fits else Reason.NOT_FINITE


class Paper:
    evaluations_per_step = 1

    def __init__(self, settings: OriCacheSettings, record: Record) -> None:
        self._settings, self._record = settings, record
        self._accumulator = Accumulator(settings.tau)
        self._track = ProbeTrack(settings.storage_device)
        self._has_probe = True

    @property
    def level(self) -> tuple[float, float]:
        return self._accumulator.total, self._accumulator.threshold

    def measure(self, call: Call, latent: Tensor) -> list[Tensor]:
        if self._has_probe:
            try:
                return [self._track.advance(torch.cat([z.flatten() for z in call.probes(torch.clone)]))]
            except ProbeUnavailable as cause:
                self._has_probe = False
                self._record.note(f"The paper's rule cannot run: {cause}.")
        return []

    def weigh(self, sigma: float, readings: list[Any]) -> Reason | None:
        if not readings:
            return Reason.NO_HOOKS
        if not len(readings[0]):
            return Reason.WARM_UP
        step_score = score(readings[0].tolist(), self._settings.score)
        if not math.isfinite(step_score):
            return Reason.NOT_FINITE
        return Reason.DUE if self._accumulator.due(step_score) else None

    def settle(self, step: Step, guided: Tensor) -> None:
        self._accumulator.settle(step.computed)

    def new_lane(self) -> ResidualLane:
        return ResidualLane()

    def run_pass(
        self, executor: Any, call: Call, lanes: dict[int, ResidualLane], sigma: float, skip: bool
    ) -> list[Tensor]:
        hooked = replace(call, model_options=copy_nested_dicts(call.model_options))
        seen: set[Hashable] = set()
        wrapper = partial(self._model_call, call, lanes, sigma, skip, seen)
        add_wrapper_with_key(WrappersMP.APPLY_MODEL, "oricache", wrapper, hooked.model_options, is_model_options=True)
        if skip:
            with eager():
                return executor(*hooked.arguments)
        predictions = executor(*hooked.arguments)
        for lane in lanes.values():
            if not lane.histories:
                lane.fault = lane.fault or Reason.NO_HOOKS
        return predictions

    def _model_call(
        self,
        call: Call,
        lanes: dict[int, ResidualLane],
        sigma: float,
        skip: bool,
        seen: set[Hashable],
        executor: Any,
        x: Tensor,
        t: Tensor,
        concat: Any,
        text: Any,
        control: Any,
        options: dict[str, Any],
        **inputs: Any,
    ) -> Tensor:
        """The APPLY_MODEL wrapper. The rows of `x` are equal chunks, one per conditioning."""
        blocks = block_keys(network_of(executor.class_obj))
        chunks = list(zip(options["cond_or_uncond"], options["uuids"], strict=False))
        fault = None if blocks else Reason.NO_HOOKS
        if seen.intersection(chunks) or not _is_whole(call, x, chunks):
            fault = Reason.TILED
        seen.update(chunks)
        for lane in lanes.values():
            lane.fault = lane.fault or fault
        if not blocks or any(lane.fault for lane in lanes.values()):
            return executor(x, t, concat, text, control, options, **inputs)

        stack = StackPass(blocks)
        pasts = [lanes[index].histories.get(uuid) for index, uuid in chunks]
        if skip and all(pasts):
            rows = [past.combine(past.weights(sigma, MAX_LAMBDA), x.device) for past in pasts if past]
            options = stack.replaying(options, torch.cat(rows))
            del rows
        else:
            options = stack.measuring(options)
        prediction = executor(x, t, concat, text, control, options, **inputs, **MEASURING)
        if stack.residual is not None and not stack.skipped:
            for (index, uuid), residual in zip(chunks, stack.residual.chunk(len(chunks)), strict=True):
                lanes[index].histories.setdefault(uuid, History(self._settings)).add(sigma, residual)
        return prediction


def _is_whole(call: Call, x: Tensor, chunks: list[tuple[int, Hashable]]) -> bool:
    """Whether `x` is the latent itself, or its conditionings' areas, and not some wrapper's tiles."""
    has_areas = any("area" in cond for conds in call.conds for cond in conds or ())
    return len(x) == len(call.x) * len(chunks) and (has_areas or x.shape[2:] == call.x.shape[2:])
