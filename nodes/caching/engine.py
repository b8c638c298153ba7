"""One run under any method. It owns each evaluation, and makes one decision for all of its branches."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor

from .log import Log, Step
from .reasons import Reason
from .settings import CacheSettings
from .tensors import fetch
from .trajectory import Trajectory

Unread = TypeVar("Unread")  # small tensors that wait on the device until the next decision reads them
Probe = Callable[[], Iterator[Tensor]]  # starts the network, for the first block's input under each conditioning


class Branch(NamedTuple):
    """One conditioning list in one guidance pass."""

    role: int  # its place among the pass's lists: 0 is the positive
    signature: Hashable  # all that must stay the same for its past to predict it
    repeat: int  # how many earlier passes of the evaluation had that signature


@dataclass
class Evaluation:
    """One call by the sampler."""

    x: Tensor
    timestep: Tensor
    mask: Tensor | None = None
    windows_moved: Tensor | None = None  # whether context windows have, where there are any
    step: Step | None = None  # once it is decided
    passes: list[list[Branch]] = field(default_factory=list)

    @property
    def branches(self) -> list[Branch]:
        return [branch for branches in self.passes for branch in branches]


@dataclass
class Method(Generic[Unread]):
    """This base serves a run that is off from its start, of which nothing is ever asked."""

    settings: CacheSettings
    trajectory: Trajectory
    log: Log

    @property
    def evaluations(self) -> int:
        """How many the run is expected to make."""
        return self.trajectory.steps

    def is_last(self, sigma: float) -> bool:
        return self.trajectory.step_of(sigma) >= self.trajectory.steps - 1

    def offset(self) -> Tensor | None:
        """From the sampler's latent to the best estimate of the uncached run's, as a new tensor."""
        return None

    def decide(self, now: Evaluation, probe: Probe, unread: Unread | None) -> Step:
        """Holds the evaluation's one wait for the device. The step has a reason if the method wants it computed."""
        raise NotImplementedError

    def why_no_forecast(self, branch: Branch, sigma: float) -> Reason | None:
        raise NotImplementedError

    def forecast(self, branch: Branch, x: Tensor, sigma: float, part: Hashable) -> Tensor:
        """Of a prediction, or of a residual. `part` names one of the branch's conditionings, if they are held apart."""
        raise NotImplementedError

    def observe(self, branch: Branch, x: Tensor, sigma: float, part: Hashable, value: Tensor) -> None:
        raise NotImplementedError

    def commit(self, now: Evaluation, guided: Tensor, learn: bool) -> tuple[Tensor, Unread]:
        """Ends an evaluation, and returns the prediction for the sampler. `learn` is whether the model gave it."""
        raise NotImplementedError

    def close(self) -> None:
        """Frees every tensor, as an error's traceback may keep the method alive."""


class Unforeseen(BaseException):
    """A later pass of a skipped evaluation has no forecast. Not an Exception: it crosses other packs' code."""


@dataclass
class Engine:
    """For each evaluation: `begin`; in each guidance pass `decide`, `begin_pass`, and `forecast` or `observe` for each
    branch; and then `commit`."""

    method: Method[Any]
    forced: Reason | None = None  # why every step is computed, though still cached
    section: int = 0
    off: Reason | None = None  # why nothing more can be skipped, or need be cached
    _now: Evaluation = field(init=False)
    _unread: Any = None
    _skipped: int = 0  # in a row
    _has_skipped: bool = False

    @property
    def _step(self) -> Step:
        assert self._now.step
        return self._now.step

    @property
    def skipping(self) -> bool:
        return not self._step.computed

    @property
    def has_passes(self) -> bool:
        return bool(self._now.passes)

    def stop(self, reason: Reason | None) -> None:
        """Given a reason, nothing more is skipped, and nothing more is learned."""
        self.off = self.off or reason

    def begin(self, x: Tensor, timestep: Tensor, mask: Tensor | None, windows_moved: Tensor | None) -> Tensor:
        """Returns the latent to evaluate."""
        self._now = Evaluation(x, timestep, mask, windows_moved)
        offset = self.method.offset()
        return x if offset is None else (offset if mask is None else offset.mul_(mask)).add_(x).to(x.dtype)

    def decide(self, probe: Probe) -> float:
        """Asks the method, once for each evaluation. Returns the noise level."""
        now = self._now
        if now.step is None:
            if self.off:
                now.step = Step(float(fetch({"sigma": now.timestep})["sigma"][0]), self.off)
            else:
                now.step = self.method.decide(now, probe, self._unread)
            now.step.section = self.section
        return now.step.sigma

    def begin_pass(self, signatures: dict[int, Hashable]) -> list[Branch]:
        """The pass's branches. One that cannot be forecast makes the whole evaluation a computed one."""
        now, was_skipping = self._now, self.skipping
        earlier = [branch.signature for branch in now.branches]
        branches = [Branch(role, signature, earlier.count(signature)) for role, signature in signatures.items()]
        self._step.reason = self._reason(branches)
        if was_skipping and not self.skipping and now.passes:  # guidance would magnify the passes' mismatch
            now.passes = []
            raise Unforeseen
        now.passes.append(branches)
        return branches

    def _reason(self, branches: list[Branch]) -> Reason | None:
        """Why the evaluation is computed, if it is: the method's wish, within the limits that the artist set."""
        method, settings, sigma, wish = self.method, self.method.settings, self._step.sigma, self._step.reason
        if self.off:
            return self.off
        if method.is_last(sigma):
            return Reason.LAST
        if not settings.may_skip_at(method.trajectory.position(sigma)):
            return Reason.OUTSIDE_RANGE
        if self.forced and wish is not Reason.WARM_UP:
            return self.forced
        if wish:
            return wish
        if 0 < settings.max_consecutive_skips <= self._skipped:
            return Reason.SKIP_CAP
        return next(filter(None, (method.why_no_forecast(branch, sigma) for branch in branches)), None)

    def forecast(self, branch: Branch, x: Tensor, part: Hashable = None) -> Tensor:
        return self.method.forecast(branch, x, self._step.sigma, part)

    def observe(self, branch: Branch, x: Tensor, value: Tensor, part: Hashable = None) -> None:
        self.method.observe(branch, x, self._step.sigma, part, value)

    def commit(self, guided: Tensor) -> Tensor:
        """An evaluation with no pass may end only once the engine is off."""
        self.decide(lambda: iter(()))
        step = self._step
        if step.computed:  # a rival may have shown itself meanwhile
            step.reason = self._reason([])
        self.method.log.steps.append(step)
        self._has_skipped |= not step.computed
        self._skipped = 0 if step.computed else self._skipped + 1
        if self._has_skipped or not self.off:  # a correction is carried on to the end
            guided, self._unread = self.method.commit(self._now, guided, step.computed and not self.off)
        del self._now
        return guided
