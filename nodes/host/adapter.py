"""The one adapter between ComfyUI's sampling and a run, for both nodes and both methods."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import comfy.samplers
from comfy.patcher_extension import WrapperExecutor, WrappersMP, copy_nested_dicts
from torch import Tensor

from ..caching.reasons import Reason
from .calls import KEY, Executor, Guider
from .dry_run import Sampler
from .failures import Failure, ours
from .neighbours.caches import remove_stock_caches
from .neighbours.survey import Neighbours
from .neighbours.windows import AboveWindows
from .request import Request
from .run import Run
from .schedule import Shapes
from .setup import why_off


def outer_sample(request: Request, executor: Executor, *args: Any, **kwargs: Any) -> Tensor:
    """The OUTER_SAMPLE wrapper. It moves inside all the others, so that the order of the nodes does not matter."""

    def innermost(executor: Executor, *args: Any, **kwargs: Any) -> Tensor:
        return Adapter(request, executor.class_obj).sample(executor, *args, **kwargs)

    wrappers = [*executor.wrappers[executor.idx + 1 :], innermost]
    return WrapperExecutor.new_class_executor(executor.original, executor.class_obj, wrappers).execute(*args, **kwargs)


class Adapter:
    """Serves one call of a guider. Each time that the guider then calls the sampler is a run."""

    def __init__(self, request: Request, guider: Guider) -> None:
        self._request, self._guider = request, guider
        self._shapes: Shapes = ()
        self._mask: Tensor | None = None
        self._off: Reason | None = None
        self._neighbours: Neighbours | None = None
        self._notes: list[str] = []
        self._failure: Failure | None = None
        self._run: Run | None = None
        self._has_run = False
        self._start_unannounced: Any = None

    def sample(
        self, executor: Executor, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        self._shapes = kwargs.get("latent_shapes") or [noise.shape]
        self._mask = args[0] if args else kwargs.get("denoise_mask")
        with ExitStack() as undo:
            undo.callback(self._let_go)
            self._wire(undo, sigmas)
            # Some guiders and wrappers go round the SAMPLER_SAMPLE wrappers. This whole call is then the run.
            self._start_unannounced = partial(self._start, undo, sampler, sigmas)
            result = executor(noise, latent, sampler, sigmas, *args, **kwargs)
            if not self._has_run:
                self._start_unannounced()
            if not self._run:
                return result
            to_output = self._guider.model_patcher.model.process_latent_out
            return self._run.finish(result, lambda x: to_output(self._unscaled(sigmas, x)))

    def _sampler_sample(self, executor: Executor, guider: Guider, sigmas: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The innermost SAMPLER_SAMPLE wrapper."""
        if self._run:
            return executor(guider, sigmas, *args, **kwargs)
        with ExitStack() as undo:
            run = self._start(undo, executor.class_obj, sigmas)
            return run.finish(executor(guider, sigmas, *args, **kwargs), partial(self._unscaled, sigmas))

    def _start(self, undo: ExitStack, sampler: Sampler, sigmas: Tensor) -> Run:
        recording = undo.enter_context(self._request.recording(len(sigmas) - 1))
        run = self._run = Run(self._request, recording, self._guider, self._shapes)
        self._has_run = True
        undo.callback(setattr, self, "_run", None)
        undo.callback(run.close)
        for note in self._notes:
            recording[0].note(note)
        if self._failure:
            run.fail(self._failure)
        else:
            run.start(sampler, sigmas, self._off, self._neighbours)
        return run

    def _let_go(self) -> None:
        """These refer back to us, and the cycle would keep the guider's tensors until the garbage is collected."""
        self._neighbours = self._failure = self._start_unannounced = None

    def _unscaled(self, sigmas: Tensor, x: Tensor) -> Tensor:
        sampling = self._guider.model_patcher.get_model_object("model_sampling")
        return sampling.inverse_noise_scaling(sigmas[-1].to(x), x)

    def _wire(self, undo: ExitStack, sigmas: Tensor) -> None:
        """All our other wrappers exist for this call alone."""
        guider = self._guider
        undo.callback(setattr, guider, "model_options", guider.model_options)
        options = guider.model_options = copy_nested_dicts(guider.model_options)
        wrappers = options["transformer_options"].setdefault("wrappers", {})
        try:
            with ours():
                self._meet_neighbours(undo, sigmas)
        except Failure as failure:
            self._failure = failure
        self._wrap(WrappersMP.SAMPLER_SAMPLE, self._sampler_sample)
        self._wrap(WrappersMP.PREDICT_NOISE, self._predict_noise)
        if self._request.settings.method == "paper":
            self._wrap(WrappersMP.CALC_COND_BATCH, self._guidance_pass)
        else:  # outermost, so that it sees the pass whole, however others split it
            others = wrappers.get(WrappersMP.CALC_COND_BATCH, {})
            wrappers[WrappersMP.CALC_COND_BATCH] = {f"{KEY} pass": [self._guidance_pass], **others}
            if "context_handler" in options:
                options["context_handler"] = AboveWindows(options["context_handler"], self._guidance_pass)
        if "denoise_mask_function" in options:
            options["denoise_mask_function"] = partial(self._note_mask, options["denoise_mask_function"])
        own_call = type(guider).__call__ is not comfy.samplers.CFGGuider.__call__
        if own_call and "predict_noise" not in vars(guider):  # it may go round the PREDICT_NOISE wrappers
            guider.predict_noise = partial(self._predict_noise, guider.predict_noise)
            undo.callback(delattr, guider, "predict_noise")

    def _meet_neighbours(self, undo: ExitStack, sigmas: Tensor) -> None:
        off = self._off = why_off(self._request, self._guider.model_patcher, sigmas.tolist())
        self._neighbours = None if off else Neighbours(self._guider)
        if self._neighbours and self._neighbours.rivals.known:
            return
        if off in (None, Reason.CALIBRATING):
            removed = remove_stock_caches(self._guider.model_options)
            self._notes = [f"{name} is also on this model, and was switched off for this run." for name in removed]
        if self._neighbours:
            undo.enter_context(self._neighbours.watching(self._wrap))
            if self._request.settings.method == "paper":
                from .blocks.memory import reserve_memory

                self._wrap(WrappersMP.PREPARE_SAMPLING, partial(reserve_memory, self._request, self._shapes))

    def _wrap(self, kind: str, wrapper: Callable[..., Any]) -> None:
        """Inside those that are there."""
        keyed = self._guider.model_options["transformer_options"]["wrappers"].setdefault(kind, {})
        keyed[KEY] = [*keyed.pop(KEY, ()), wrapper]

    def _note_mask(self, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        self._mask = function(*args, **kwargs)
        return self._mask

    def _predict_noise(self, executor: Executor, x: Tensor, timestep: Tensor, *args: Any, **kwargs: Any) -> Any:
        run = self._run or self._start_unannounced()
        mask = self._mask.to(x.device) if self._mask is not None and self._mask.shape == x.shape else None
        return run.evaluate(lambda x: executor(x, timestep, *args, **kwargs), x, timestep, mask)

    def _guidance_pass(self, executor: Executor, *arguments: Any) -> list[Tensor]:
        return self._run.guidance_pass(executor, *arguments) if self._run else executor(*arguments)
