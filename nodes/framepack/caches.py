"""ARCache within one video: which steps of each section are computed, and what the others return."""

import math
from abc import ABC, abstractmethod
from typing import Any

import comfy.model_management
import torch
from torch import Tensor

from ..caching.arcache import MAX_LAMBDA, FirstSection, HistorySchedule, relative_change
from ..caching.budget import Budget
from ..caching.forecast import History
from ..caching.prediction import PredictionLane
from ..caching.record import Reason, Record, Step
from ..caching.settings import ARCacheSettings
from ..caching.tensors import fetch
from ..caching.trajectory import Trajectory
from ..host.blocks import MEASURING, StackPass
from ..host.families import block_keys, network_of
from ..host.probe import eager
from .passes import Pass
from .sections import history_tokens, noisy_tokens


class SectionCache(ABC):
    """One decision per step, from the positive pass. Each pass keeps its own past, for one section."""

    _schedule: HistorySchedule | Budget

    def __init__(self, settings: ARCacheSettings, sigmas: list[float], record: Record, size: tuple[int, int]) -> None:
        self.settings, self.sigmas, self.record = settings, sigmas, record
        self.history_tokens, self.noisy_tokens = history_tokens(*size), noisy_tokens(*size)

    def begin(self, section: int, new_prompts: list[bool]) -> None:
        self._section = section
        self._compute_all = any(new_prompts) and self.settings.first_section == "computed"
        self._probe: Tensor | None = None

    def denoise(self, step: int, x: Tensor, passes: list[Pass]) -> list[Tensor]:
        sigma = x.new_full((1,), self.sigmas[step])
        if not self.settings.delta:
            self.record.steps.append(Step(self.sigmas[step], Reason.OFF, section=self._section))
            return [one.denoise(x, sigma, one.options(sigma)) for one in passes]
        peaks = torch.stack([x.new_zeros(()), *self._peaks()]).max()
        measured = self._change(passes[0].probe(x, sigma, self._copy_watched))
        change, peak = (float(value[0]) for value in fetch(measured, peaks))
        reason = self._weigh(step, change, peak)
        if step == len(self.sigmas) - 2:
            reason = Reason.LAST
        elif step == 0:
            reason = Reason.WARM_UP
        elif self._compute_all:
            reason = Reason.FIRST_SECTION
        elif not (math.isfinite(change) and math.isfinite(peak)):
            reason = Reason.NOT_FINITE
        elif reason is None and self.record.skips_capped():
            reason = Reason.SKIP_CAP
        self.record.steps.append(
            Step(self.sigmas[step], reason, self._schedule.total, self._schedule.threshold, self._section)
        )
        self._schedule.settle(reason is not None)
        return self._predict(step, x, sigma, passes, skip=reason is None)

    def _copy_watched(self, z: Tensor) -> Tensor:
        split = self.history_tokens
        return {"history": z[:, :split], "noisy": z[:, split:], "all": z}[self.settings.watched_tokens].clone()

    def _change(self, watched: Tensor) -> Tensor:
        before, self._probe = self._probe, watched.to(self.settings.storage_device)
        return watched.new_zeros(()) if before is None else relative_change(watched, before)

    def device_bytes(self, model: Any, passes: int) -> int:
        """The most that the cache holds between steps on the model's device."""
        if self.settings.storage_device or not self.settings.delta:
            return 0
        watched = {"history": self.history_tokens, "noisy": self.noisy_tokens}
        token = network_of(model).hidden_size * comfy.model_management.dtype_size(model.get_dtype_inference())
        probe = watched.get(self.settings.watched_tokens, sum(watched.values()))
        return probe * token + passes * self._pass_bytes(token)

    @abstractmethod
    def _pass_bytes(self, token_bytes: int) -> int: ...

    @abstractmethod
    def _peaks(self) -> list[Tensor]: ...

    @abstractmethod
    def _weigh(self, step: int, change: float, peak: float) -> Reason | None: ...

    @abstractmethod
    def _predict(self, step: int, x: Tensor, sigma: Tensor, passes: list[Pass], skip: bool) -> list[Tensor]: ...


class PaperCache(SectionCache):
    _schedule: HistorySchedule

    def begin(self, section: int, new_prompts: list[bool]) -> None:
        super().begin(section, new_prompts)
        self._schedule = HistorySchedule(self.settings.delta)
        self._residuals = [History(self.settings) for _ in new_prompts]
        # Another prompt takes another path, so its first section becomes the reference.
        self._references: list[FirstSection] = [
            FirstSection() if new else self._references[i] for i, new in enumerate(new_prompts)
        ]

    def _pass_bytes(self, token_bytes: int) -> int:
        return (self.settings.cache_order + 2) * self.noisy_tokens * token_bytes  # with the one being measured

    def _peaks(self) -> list[Tensor]:
        return [peak for past in self._residuals for peak in past.peaks]

    def _weights(self, index: int, step: int) -> list[float]:
        reference = self._references[index]
        distance = reference.distance if reference.known else lambda a, b: self.sigmas[int(b)] - self.sigmas[int(a)]
        return self._residuals[index].weights(step, MAX_LAMBDA, distance)

    def _weigh(self, step: int, change: float, peak: float) -> Reason | None:
        if not step or self._schedule.due(change):
            return Reason.DUE
        if not all(past.times for past in self._residuals):
            return Reason.NO_HOOKS
        fits = all(past.stays_finite(self._weights(i, step), peak) for i, past in enumerate(self._residuals))
        return None if fits else Reason.NOT_FINITE

    def _predict(self, step: int, x: Tensor, sigma: Tensor, passes: list[Pass], skip: bool) -> list[Tensor]:
        return [(self._replay if skip else self._compute)(step, x, sigma, one) for one in passes]

    def _stack(self, one: Pass) -> StackPass:
        return StackPass(block_keys(network_of(one.model)), self.noisy_tokens)

    def _replay(self, step: int, x: Tensor, sigma: Tensor, one: Pass) -> Tensor:
        residual = self._residuals[one.index].combine(self._weights(one.index, step), x.device)
        with eager():
            return one.denoise(x, sigma, self._stack(one).replaying(one.options(sigma), residual))

    def _compute(self, step: int, x: Tensor, sigma: Tensor, one: Pass) -> Tensor:
        stack, reference = self._stack(one), self._references[one.index]
        denoised = one.denoise(x, sigma, stack.measuring(one.options(sigma)), **MEASURING)
        if stack.residual is not None:
            self._residuals[one.index].add(step, stack.residual)
            reference.add(step, stack.residual)
        if step == len(self.sigmas) - 2:
            reference.finish()
        return denoised


class TunedCache(SectionCache):
    _schedule: Budget

    def begin(self, section: int, new_prompts: list[bool]) -> None:
        super().begin(section, new_prompts)
        tau = 20 * self.settings.delta**1.5  # so that δ saves about what the paper reports for it
        # UniPC's time is ln σ, and it stops at the last evaluation.
        self._schedule = Budget(tau, Trajectory([math.log(sigma) for sigma in (*self.sigmas[:-1], self.sigmas[-2])]))
        self._lanes = [PredictionLane(self.settings) for _ in new_prompts]

    @property
    def open_to_revision(self) -> bool:
        return not self.record.steps[-1].computed

    def allow_for(self, shift: Tensor) -> None:
        for lane in self._lanes:
            lane.allow_for(shift)

    def _pass_bytes(self, token_bytes: int) -> int:
        return (self.settings.cache_order + 2) * self.noisy_tokens * 64 * 4  # 64 float32 values to a token

    def _peaks(self) -> list[Tensor]:
        return [peak for lane in self._lanes for peak in lane.peaks]

    def _weigh(self, step: int, change: float, peak: float) -> Reason | None:
        obstacles = (lane.obstacle(self.sigmas[step], peak) for lane in self._lanes)
        reason = self._schedule.weigh(step, change if math.isfinite(change) else None)
        return reason or next(filter(None, obstacles), None)

    def _predict(self, step: int, x: Tensor, sigma: Tensor, passes: list[Pass], skip: bool) -> list[Tensor]:
        level = self.sigmas[step]
        if skip:
            return [lane.forecast(x, level) for lane in self._lanes]
        return [self._lanes[one.index].learn(x, level, one.denoise(x, sigma, one.options(sigma))) for one in passes]


def cache_for(settings: ARCacheSettings, sigmas: list[float], record: Record, size: tuple[int, int]) -> SectionCache:
    return (PaperCache if settings.method == "paper" else TunedCache)(settings, sigmas, record, size)
