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
        """Holds the evaluation's one wait for the device. The step has a reason if it is to be computed."""
        raise NotImplementedError

    def why_no_forecast(self, branch: Branch, sigma: float) -> Reason | None:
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
    """For each evaluation: `begin`, then `decide` and `begin_pass` in each guidance pass, and then `commit`."""

    method: Method[Any]
    off: Reason | None = None  # why nothing more can be skipped, or need be cached
    forced: Reason | None = None  # why every step is computed, though still cached
    section: int = 0
    _now: Evaluation = field(init=False)
    _unread: Any = None
    _skipped: int = 0  # in a row
    _has_skipped: bool = False

    @property
    def _idle(self) -> bool:
        """Off, with no correction to carry on."""
        return bool(self.off) and not self._has_skipped

    def begin(self, x: Tensor, timestep: Tensor, mask: Tensor | None) -> Tensor:
        """Returns the latent to evaluate."""
        self._now = Evaluation(x, timestep, mask)
        offset = self.method.offset()
        return x if offset is None else (offset if mask is None else offset.mul_(mask)).add_(x).to(x.dtype)

    def decide(self, probe: Probe) -> Step:
        """The first call decides, and later ones get the same step."""
        now = self._now
        if now.step is None:
            if self.off:
                now.step = Step(float(fetch([now.timestep])[0][0]), self.off)
            else:
                now.step = self.method.decide(now, probe, self._unread)
                now.step.reason = self._limited(now.step.sigma, now.step.reason)
            now.step.section = self.section
        return now.step

    def _limited(self, sigma: float, reason: Reason | None) -> Reason | None:
        """The method's decision, within the limits that the artist set."""
        method, settings = self.method, self.method.settings
        if method.is_last(sigma):
            return Reason.LAST
        if not settings.may_skip_at(method.trajectory.position(sigma)):
            return Reason.OUTSIDE_RANGE
        if self.forced and reason is not Reason.WARM_UP:
            return self.forced
        return reason or (Reason.SKIP_CAP if 0 < settings.max_consecutive_skips <= self._skipped else None)

    def begin_pass(self, signatures: dict[int, Hashable]) -> list[Branch]:
        """The pass's branches. One that cannot be forecast makes the whole evaluation a computed one."""
        now, step = self._now, self._now.step
        assert step
        earlier = [branch.signature for branch in now.branches]
        branches = [Branch(role, signature, earlier.count(signature)) for role, signature in signatures.items()]
        if not step.computed:
            reasons = (self.method.why_no_forecast(branch, step.sigma) for branch in branches)
            step.reason = self.off or next(filter(None, reasons), None)
            if step.computed and now.passes:  # guidance would magnify a computed pass's mismatch with a forecast one
                now.passes = []
                raise Unforeseen
        now.passes.append(branches)
        return branches

    def stop(self, reason: Reason) -> None:
        """Nothing more is skipped, and nothing more is learned."""
        self.off = self.off or reason

    def commit(self, guided: Tensor) -> Tensor:
        now = self._now
        if not now.passes:
            self.stop(Reason.BYPASSED)
        step = self.decide(lambda: iter(()))
        if step.computed:
            step.reason = self.off or step.reason
        self.method.log.steps.append(step)
        self._has_skipped |= not step.computed
        self._skipped = 0 if step.computed else self._skipped + 1
        if not self._idle:
            guided, self._unread = self.method.commit(now, guided, step.computed and not self.off)
        del self._now
        return guided
