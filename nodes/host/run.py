"""One trajectory, evaluation by evaluation. Only this file switches the cache off, and it does so at any failure."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from torch import Tensor

from ..caching.engine import Unforeseen
from ..caching.log import Step
from ..caching.reasons import Reason
from .calls import Call, Executor, Guider
from .dry_run import Sampler
from .failures import Failure, ours
from .neighbours import caches
from .neighbours.survey import Neighbours
from .pieces import Piece, Pieces
from .request import Recording, Request
from .schedule import Shapes
from .setup import Setup


class Run:
    def __init__(self, request: Request, recording: Recording, guider: Guider, shapes: Shapes) -> None:
        self._request, self._guider, self._shapes = request, guider, shapes
        self._record, self._on_step = recording
        self._tuned = request.settings.method == "tuned"
        self._off: Reason | None = None
        self._neighbours: Neighbours | None = None
        self._pieces: Pieces | None = None  # until the model first runs, each evaluation makes them anew
        self._now: Piece | None = None  # during an evaluation
        self._in_pass = self._model_has_run = False
        self._last_sigma = 0.0
        self._ends: list[Tensor] = []  # the first and the latest prediction, when calibrating

    def start(self, sampler: Sampler, sigmas: Tensor, off: Reason | None, neighbours: Neighbours | None) -> None:
        """`off` holds for the guider's whole call, which then has no `neighbours`."""
        self._sampler, self._neighbours, self._record.probe = sampler, neighbours, "none"
        with self._failing_open(), ours():
            setup = self._setup = Setup(self._request, self._guider, self._shapes, sigmas, self._record)
            setup.off = setup.off or off
            if neighbours and not setup.off:
                setup.prepare(sampler, neighbours)
                self._stand_aside(neighbours.rivals.known)
            if setup.tried and any(map(setup.trajectory.leaps, setup.tried.sigmas, setup.tried.sigmas[1:])):
                self._stand_aside(caches.sampler_note(sampler))
            self._stop(setup.off)

    def evaluate(self, predict: Callable[[Tensor], Any], x: Tensor, timestep: Tensor, mask: Tensor | None) -> Any:
        """One call by the sampler. `predict` is the guider, whose guidance passes come to `guidance_pass`."""
        if self._now:
            return predict(x)
        logged = len(self._record.steps)
        with self._failing_open(), ours():
            if not self._failed:
                x = self._begin(x, timestep, mask)
        try:
            guided = predict(x)
        except Unforeseen:
            guided = predict(x)
        finally:
            piece, self._now = self._now, None
        with self._failing_open(), ours():
            if piece and not self._failed:
                guided = self._commit(piece, x, guided, mask)
        if self._failed and len(self._record.steps) == logged:
            self._record.steps.append(Step(float(timestep.flatten()[0]), Reason.FAILED, section=self._request.section))
        if len(self._record.steps) > logged:
            self._on_step()
        return guided

    def _begin(self, x: Tensor, timestep: Tensor, mask: Tensor | None) -> Tensor:
        """Returns the latent to evaluate."""
        if not self._pieces or not self._model_has_run:
            if self._pieces:
                self._setup.leave_out_first(float(timestep.flatten()[0]))
            self._pieces = Pieces(self._setup.new_passes, self._shapes, self._tuned)
        piece = self._pieces.piece_of(x, timestep)
        self._stop(self._pieces.off)
        piece.passes.engine.stop(piece.off)
        moved = self._neighbours.windows.moved if self._neighbours else None
        corrected = piece.passes.engine.begin(x, timestep, mask, moved)
        self._now = piece
        return corrected

    def guidance_pass(self, executor: Executor, *arguments: Any) -> list[Tensor]:
        if self._now and not self._in_pass and not self._failed:
            self._in_pass = self._model_has_run = True
            try:
                with self._failing_open():
                    return self._cached_pass(self._now, executor, arguments)
            finally:
                self._in_pass = False
        return executor(*arguments)

    def _cached_pass(self, piece: Piece, executor: Executor, arguments: tuple[Any, ...]) -> list[Tensor]:
        engine = piece.passes.engine
        with ours():
            call, is_first = Call(*arguments), not engine.has_passes
            window = () if self._tuned else call.window
            if call.keeps_state:
                self._stop(Reason.STATEFUL)
            elif call.x.shape != piece.shape and not window:
                self._stop(Reason.TILED)
            sigma = engine.decide(partial(piece.passes.probes, call))
            if not engine.off and engine.method.trajectory.leaps(self._last_sigma, sigma):
                self._stand_aside(caches.sampler_note(self._sampler))
            self._last_sigma = sigma
            branches = engine.begin_pass({} if engine.off else call.signatures(sigma, window))
        if engine.off or not (neighbours := self._neighbours):
            return executor(*arguments)
        with neighbours.windows.watching(call.x) if is_first else nullcontext():
            predictions = piece.passes.run(executor, call, branches)
        with ours():
            self._stand_aside(neighbours.rivals.in_pass([] if engine.skipping else branches))
        return predictions

    def _commit(self, piece: Piece, x: Tensor, guided: Any, mask: Tensor | None) -> Any:
        """Returns the prediction for the sampler."""
        assert self._pieces
        engine = piece.passes.engine
        if not engine.has_passes:
            if not self._model_has_run or self._off not in (None, Reason.RIVAL):
                return guided  # there was nothing to compute, or to skip
            self._stand_aside(caches.guider_note(self._guider))
        if self._neighbours and not engine.off:
            if not engine.skipping:
                self._neighbours.counters.after_computing()
            elif self._neighbours.counters.note:
                self._record.note(self._neighbours.counters.note)
        if isinstance(guided, Tensor):
            guided = engine.commit(guided)
            if self._request.calibration:
                self._ends = [*self._ends[:1], guided.clone() if mask is None else guided * mask]
        else:
            self._stop(Reason.SEVERAL if self._tuned else None)
            engine.commit(x)
        self._record.expected = self._record.sections * self._pieces.expected_calls
        return guided

    def finish(self, result: Tensor, as_result: Callable[[Tensor], Tensor]) -> Tensor:
        """Adds the last correction. `as_result` does to a latent what was done to the sampler's last one."""
        with self._failing_open(), ours():
            if self._failed or not self._pieces:
                return result
            if calibration := self._request.calibration:
                patcher, trajectory = self._guider.model_patcher, self._setup.trajectory
                self._record.profile = calibration.add(patcher, self._shapes, trajectory, self._ends)
            last = self._pieces.latest
            if last.shape == result.shape and (offset := last.passes.engine.method.offset()) is not None:
                return result + (as_result(offset) - as_result(0 * offset)).to(result)
        return result

    def close(self) -> None:
        """Frees every tensor, as an error's traceback may keep the run alive."""
        self._ends = []
        for piece in self._pieces.all if self._pieces else ():
            with suppress(Failure), ours():
                piece.passes.engine.method.close()

    def _stop(self, reason: Reason | None) -> None:
        self._off = self._off or reason
        if self._pieces:
            self._pieces.latest.passes.engine.stop(self._off)

    def _stand_aside(self, rival: str | None) -> None:
        """Takes the note that names something else that skips, if there is one."""
        if rival and not self._off:
            self._record.note(rival)
            self._stop(Reason.RIVAL)

    @property
    def _failed(self) -> bool:
        return self._off is Reason.FAILED

    def fail(self, failure: Failure) -> None:
        """From here on the sampler and the model meet nothing of ours."""
        logging.warning("OriCache failed, and the job goes on without it.", exc_info=failure.__cause__)
        self._record.note(f"OriCache failed ({failure}), so the job went on without it. Please report this.")
        self._off = Reason.FAILED
        self.close()  # it may have been our tensors that filled the device

    @contextmanager
    def _failing_open(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.fail(failure)
