"""The one adapter between ComfyUI's sampling and the engine, for both nodes and both methods."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import comfy.samplers
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ..caching.engine import Unforeseen
from ..caching.reasons import Reason
from ..reporting.record import Record
from .calls import Call
from .passes import KEY, Executor
from .pieces import Piece, Pieces
from .rivals import Rivals, remove_stock_caches
from .windows import AboveWindows

Guider = Any


class Run:
    def __init__(self, pieces: Pieces, rivals: Rivals, record: Record, on_step: Callable[[], None]) -> None:
        self._pieces, self._rivals, self._record, self._on_step = pieces, rivals, record, on_step
        self._mask: Tensor | None = None
        self._now: Piece | None = None  # during an evaluation
        self._in_pass = False

    def sample(
        self, executor: Executor, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Continues an OUTER_SAMPLE call. All other wrappers exist for this run alone."""
        guider = executor.class_obj
        self._mask = args[0] if args else kwargs.get("denoise_mask")
        try:
            with self._wired(guider):
                result = executor(noise, latent, sampler, sigmas, *args, **kwargs)
            last = self._pieces.latest
            offset = last.engine.method.offset() if last.shape == result.shape else None
        finally:
            for piece in self._pieces.all:
                piece.engine.method.close()
        if offset is None:
            return result
        patcher = guider.model_patcher
        unscale = partial(patcher.get_model_object("model_sampling").inverse_noise_scaling, sigmas[-1].to(offset))
        moved, unmoved = (patcher.model.process_latent_out(unscale(one)) for one in (offset, 0 * offset))
        return result + (moved - unmoved).to(result)

    @contextmanager
    def _wired(self, guider: Guider) -> Iterator[None]:
        stock, whole = guider.model_options, self._pieces.whole
        options = copy_nested_dicts(stock)

        def wrap(kind: str, wrapper: Callable[..., Any]) -> None:
            add_wrapper_with_key(kind, KEY, wrapper, options, is_model_options=True)

        with ExitStack() as undo:
            guider.model_options = options
            undo.callback(setattr, guider, "model_options", stock)
            if not whole.engine.off:
                self._stand_aside_for(self._rivals.known)
            if whole.engine.off in (None, Reason.CALIBRATING):
                for name in remove_stock_caches(options):
                    self._record.note(f"{name} is also on this model, and was switched off for this run.")
            if not whole.engine.off:
                undo.enter_context(self._rivals.watching(options, wrap))
                whole.passes.install(wrap)
                if "context_handler" in options and whole.passes.whole:
                    options["context_handler"] = AboveWindows(options["context_handler"], self._guidance_pass)
                if "denoise_mask_function" in options:
                    options["denoise_mask_function"] = partial(self._note_mask, options["denoise_mask_function"])
            wrap(WrappersMP.PREDICT_NOISE, self._evaluate)
            wrap(WrappersMP.CALC_COND_BATCH, self._guidance_pass)
            own_call = type(guider).__call__ is not comfy.samplers.CFGGuider.__call__
            if own_call and "predict_noise" not in vars(guider):  # it may go round the PREDICT_NOISE wrappers
                guider.predict_noise = partial(self._evaluate, guider.predict_noise)
                undo.callback(delattr, guider, "predict_noise")
            yield

    def _stand_aside_for(self, rival: str | None) -> None:
        """Takes the note that names another cache, if there is one."""
        if rival:
            self._record.note(rival)
            self._pieces.stop(Reason.RIVAL)

    def _note_mask(self, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        self._mask = function(*args, **kwargs)
        return self._mask

    def _evaluate(self, executor: Executor, x: Tensor, timestep: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The PREDICT_NOISE wrapper."""
        if self._now:
            return executor(x, timestep, *args, **kwargs)
        piece = self._now = self._pieces.piece_of(x, timestep)
        mask = self._mask if self._mask is not None and self._mask.shape == x.shape else None
        x = piece.engine.begin(x, timestep, None if mask is None else mask.to(x.device))
        try:
            guided = executor(x, timestep, *args, **kwargs)
        except Unforeseen:
            guided = executor(x, timestep, *args, **kwargs)
        finally:
            self._now = None
        if isinstance(guided, Tensor):
            guided = piece.engine.commit(guided)
        else:
            if piece.passes.whole:
                piece.engine.stop(Reason.SEVERAL)
            piece.engine.commit(x)
        self._record.expected = self._record.sections * self._pieces.expected_calls
        self._on_step()
        return guided

    def _guidance_pass(self, executor: Executor, *arguments: Any) -> list[Tensor]:
        """The CALC_COND_BATCH wrapper."""
        if self._now is None or self._in_pass:
            return executor(*arguments)
        call, engine, passes = Call(*arguments), self._now.engine, self._now.passes
        window = () if passes.whole else call.window
        if call.keeps_state:
            engine.stop(Reason.STATEFUL)
        elif call.x.shape != self._now.shape and not window:
            engine.stop(Reason.TILED)
        step = engine.decide(partial(passes.probes, call))
        if not engine.off:
            self._stand_aside_for(self._rivals.in_sampler(engine.method.trajectory, step.sigma))
        branches = engine.begin_pass({} if engine.off else call.signatures(step.sigma, window))
        if engine.off:
            return executor(*arguments)
        self._in_pass = True
        try:
            predictions = passes.run(executor, call, branches, step)
        finally:
            self._in_pass = False
        self._stand_aside_for(self._rivals.in_pass(branches if step.computed else []))
        return predictions
