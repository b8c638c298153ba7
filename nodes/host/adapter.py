"""The one adapter between ComfyUI's sampling and the engine, for both nodes and both methods."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import comfy.samplers
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ..caching.engine import Engine, Unforeseen
from ..caching.reasons import Reason
from . import rivals
from .calls import Call
from .passes import KEY, Executor, Passes, Wrap

Guider = Any


@dataclass
class _Tile:
    """The latent, or one of the pieces in which a sampler evaluates it."""

    engine: Engine
    passes: Passes
    shape: torch.Size


class _AboveWindows:
    """Stands in for a context handler, so that the joined windows are one pass."""

    def __init__(self, handler: Any, guidance_pass: Callable[..., list[Tensor]]) -> None:
        self._handler, self._pass = handler, guidance_pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handler, name)

    def execute(self, calc_cond_batch: Executor, *arguments: Any) -> list[Tensor]:
        return self._pass(partial(self._handler.execute, calc_cond_batch), *arguments)


class Run:
    def __init__(
        self,
        passes: Callable[[], Passes],
        off: Reason | None,
        on_step: Callable[[], None],
        section: int,
        forced: Reason | None,
    ) -> None:
        self._new_passes, self._on_step = passes, on_step
        self._passes = passes()
        self.engine, self._record = Engine(self._passes.method, off, forced, section), self._passes.method.record
        self._tiles: list[_Tile] = []
        self._first_sigma: float | None = None  # while the tiles are being counted
        self._calls = 0
        self._now: tuple[_Tile, Tensor] | None = None  # during an evaluation
        self._in_pass = False
        self._suspects: dict[str, str] = {}
        self._reached: set[str] = set()  # the wrapper types that this pass came through
        self._ever_reached: set[str] = set()

    def sample(
        self, executor: Executor, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Continues an OUTER_SAMPLE call. All other wrappers exist for this run alone."""
        guider, method = executor.class_obj, self.engine.method
        method.state.mask = args[0] if args else kwargs.get("denoise_mask")
        self._tiles = [_Tile(self.engine, self._passes, noise.shape)]
        try:
            with self._wired(guider):
                result = executor(noise, latent, sampler, sigmas, *args, **kwargs)
            offset = method.finish()
        finally:
            for tile in self._tiles:
                tile.engine.method.state.clear()
            method.state.clear()
        if offset is None:
            return result
        patcher = guider.model_patcher
        unscale = partial(patcher.get_model_object("model_sampling").inverse_noise_scaling, sigmas[-1].to(offset))
        moved, unmoved = (patcher.model.process_latent_out(unscale(one)) for one in (offset, 0 * offset))
        return result + (moved - unmoved).to(result)

    @contextmanager
    def _wired(self, guider: Guider) -> Iterator[None]:
        stock = guider.model_options
        options = guider.model_options = copy_nested_dicts(stock)

        def wrap(kind: str, wrapper: Callable[..., Any]) -> None:
            add_wrapper_with_key(kind, KEY, wrapper, options, is_model_options=True)

        if not self.engine.off:
            self._make_room(options, wrap)
        wrap(WrappersMP.PREDICT_NOISE, self._evaluate)
        wrap(WrappersMP.CALC_COND_BATCH, self._guidance_pass)
        direct = type(guider).__call__ is not comfy.samplers.CFGGuider.__call__ and "predict_noise" not in vars(guider)
        if direct:  # such a guider may go round the PREDICT_NOISE wrappers
            guider.predict_noise = partial(self._evaluate, guider.predict_noise)
        try:
            yield
        finally:
            guider.model_options = stock
            if direct:
                del guider.predict_noise

    def _make_room(self, options: rivals.ModelOptions, wrap: Wrap) -> None:
        if name := rivals.named_rival(options):
            self._stand_aside(name)
            return
        for name in rivals.remove_stock_caches(options):
            self._record.note(f"{name} is also on this model, and was switched off for this run.")
        self._suspects = rivals.suspects(options)
        for kind in self._suspects:
            wrap(kind, partial(self._note_reached, kind))
        self._passes.install(wrap)
        if "context_handler" in options and not self._passes.reads_blocks:
            options["context_handler"] = _AboveWindows(options["context_handler"], self._guidance_pass)
        if "denoise_mask_function" in options and self.engine.method.state.mask is not None:
            self.engine.method.allow_for_changing_mask()
            options["denoise_mask_function"] = partial(self._note_mask, options["denoise_mask_function"])

    def _stand_aside(self, rival: str) -> None:
        self._record.note(f"Another cache ({rival}) is on this model, and acted alone. Remove it to use this one.")
        for tile in self._tiles:
            tile.engine.stop(Reason.RIVAL)

    def _note_reached(self, kind: str, executor: Executor, *args: Any, **kwargs: Any) -> Any:
        self._reached.add(kind)
        return executor(*args, **kwargs)

    def _note_mask(self, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        mask = self.engine.method.state.mask = function(*args, **kwargs)
        return mask

    def _tile_of(self, x: Tensor, timestep: Tensor) -> _Tile:
        """The pieces are counted at the first noise level, and then expected in that order."""
        whole = self.engine
        if not self._calls and x.shape != self._tiles[0].shape:
            if whole.off or self._passes.reads_blocks or whole.method.trajectory.sigmas[-1]:
                whole.stop(Reason.TILED)  # a run that stops early would lose its tiles' offsets
            else:
                self._tiles, self._first_sigma = [], float(timestep.flatten()[0])
        if self._first_sigma is not None and self._first_sigma == float(timestep.flatten()[0]):
            passes = self._new_passes()
            self._tiles.append(_Tile(Engine(passes.method), passes, x.shape))
        else:
            self._first_sigma = None
        tile, self._calls = self._tiles[self._calls % len(self._tiles)], self._calls + 1
        if x.shape != tile.shape:
            tile.engine.stop(Reason.RESIZED)
        return tile

    def _evaluate(self, executor: Executor, x: Tensor, timestep: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The PREDICT_NOISE wrapper."""
        if self._now:
            return executor(x, timestep, *args, **kwargs)
        tile = self._tile_of(x, timestep)
        engine = tile.engine
        if not tile.passes.reads_blocks:
            engine.decide(timestep, x)
        x = engine.method.corrected(x) if x.shape == tile.shape else x
        self._now = tile, x
        try:
            guided = executor(x, timestep, *args, **kwargs)
        except Unforeseen:
            guided = executor(x, timestep, *args, **kwargs)
        finally:
            self._now = None
        if not isinstance(guided, Tensor) and not tile.passes.reads_blocks:
            engine.stop(Reason.SEVERAL)
        if engine.now.sigma is None:
            engine.decide(timestep, x)
        guided = engine.commit(guided)
        self._record.expected = self._record.sections * engine.method.evaluations * len(self._tiles)
        self._on_step()
        return guided

    def _guidance_pass(self, executor: Executor, *arguments: Any) -> list[Tensor]:
        """The CALC_COND_BATCH wrapper."""
        if self._now is None or self._in_pass:
            return executor(*arguments)
        call, (tile, latent) = Call(*arguments), self._now
        engine = tile.engine
        if call.keeps_state:
            engine.stop(Reason.STATEFUL)
        elif call.x.shape != latent.shape and not (call.window and tile.passes.reads_blocks):
            engine.stop(Reason.TILED)
        if engine.off:
            engine.compute(engine.off)
            return executor(*arguments)
        if engine.now.sigma is None:
            tile.passes.probe(call)
            engine.decide(call.timestep, latent)
        sigma = engine.now.sigma
        assert sigma is not None
        branches = engine.begin_pass(call.signatures(sigma, tile.passes.reads_blocks))
        skip, self._in_pass, self._reached = engine.now.reason is None, True, set()
        try:
            predictions = tile.passes.run(executor, call, branches, sigma, skip)
        finally:
            self._in_pass = False
        if branches and not skip and (bypassed := self._ever_reached - self._reached):
            self._stand_aside(self._suspects[min(bypassed)])
        self._ever_reached |= self._reached
        return predictions
