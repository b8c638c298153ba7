"""The one adapter between ComfyUI's sampling and the engine, for both nodes and both methods."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ..caching.engine import Engine, Method, Unforeseen
from ..caching.record import Reason
from ..caching.state import Branch
from ..caching.tuned import Tuned
from .calls import Call

Executor = Any
Guider = Any
ModelOptions = dict[str, Any]
Wrap = Callable[[str, Callable[..., Any]], None]

KEY = "oricache"
STOCK_CACHES = {"easycache": "EasyCache", "lazycache": "LazyCache"}


class Passes(Protocol):
    """How a method reads and skips a guidance pass."""

    reads_blocks: bool

    @property
    def method(self) -> Method: ...

    def install(self, wrap: Wrap) -> None: ...

    def probe(self, call: Call) -> None: ...

    def run(
        self, executor: Executor, call: Call, branches: dict[int, Branch], sigma: float, skip: bool
    ) -> list[Tensor]: ...


@dataclass
class WholePasses:
    """`tuned` forecasts a pass's predictions, and never enters the network."""

    method: Tuned
    reads_blocks = False

    def install(self, wrap: Wrap) -> None:
        pass

    def probe(self, call: Call) -> None:
        pass

    def run(
        self, executor: Executor, call: Call, branches: dict[int, Branch], sigma: float, skip: bool
    ) -> list[Tensor]:
        if skip:
            return [
                self.method.forecast(branches[index], sigma, call.x) if index in branches else torch.zeros_like(call.x)
                for index in range(len(call.conds))
            ]
        predictions = executor(*call.arguments)
        for index, branch in branches.items():
            self.method.observe(branch, sigma, call.x, predictions[index])
        return predictions


class _AboveWindows:
    """Stands in for a context handler, so that the joined windows are one pass."""

    def __init__(self, handler: Any, guidance_pass: Callable[..., list[Tensor]]) -> None:
        self._handler, self._pass = handler, guidance_pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handler, name)

    def execute(self, calc_cond_batch: Executor, *arguments: Any) -> list[Tensor]:
        return self._pass(partial(self._handler.execute, calc_cond_batch), *arguments)


@dataclass
class Run:
    engine: Engine
    passes: Passes
    on_step: Callable[[], None]
    _shape: torch.Size | None = None
    _latent: Tensor | None = None  # during an evaluation
    _in_pass: bool = False

    def sample(
        self, executor: Executor, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Continues an OUTER_SAMPLE call. All other wrappers exist for this run alone."""
        guider, method = executor.class_obj, self.engine.method
        method.state.mask, self._shape = args[0] if args else kwargs.get("denoise_mask"), noise.shape
        try:
            with self._wired(guider):
                result = executor(noise, latent, sampler, sigmas, *args, **kwargs)
            offset = method.finish()
        finally:
            method.state.clear()
        if offset is None:
            return result
        patcher = guider.model_patcher
        offset = patcher.get_model_object("model_sampling").inverse_noise_scaling(
            sigmas[-1].to(offset), torch.stack([offset, 0 * offset])
        )
        moved, unmoved = (patcher.model.process_latent_out(one) for one in offset)
        return result + (moved - unmoved).to(result)

    @contextmanager
    def _wired(self, guider: Guider) -> Iterator[None]:
        stock = guider.model_options
        options = guider.model_options = copy_nested_dicts(stock)

        def wrap(kind: str, wrapper: Callable[..., Any]) -> None:
            add_wrapper_with_key(kind, KEY, wrapper, options, is_model_options=True)

        wrap(WrappersMP.PREDICT_NOISE, self._evaluate)
        wrap(WrappersMP.CALC_COND_BATCH, self._guidance_pass)
        if not self.engine.off:
            self.passes.install(wrap)
            if "context_handler" in options and not self.passes.reads_blocks:
                options["context_handler"] = _AboveWindows(options["context_handler"], self._guidance_pass)
            if "denoise_mask_function" in options:
                options["denoise_mask_function"] = partial(self._note_mask, options["denoise_mask_function"])
            for key, name in STOCK_CACHES.items():
                if [keyed.pop(key) for keyed in options["transformer_options"]["wrappers"].values() if key in keyed]:
                    self.engine.method.record.note(f"{name} is also on this model, and was switched off for this run.")
        try:
            yield
        finally:
            guider.model_options = stock

    def _note_mask(self, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        mask = self.engine.method.state.mask = function(*args, **kwargs)
        return mask

    def _evaluate(self, executor: Executor, x: Tensor, timestep: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The PREDICT_NOISE wrapper."""
        engine, record = self.engine, self.engine.method.record
        if x.shape != self._shape:
            engine.off = engine.off or Reason.TILED
        if not self.passes.reads_blocks:
            engine.decide(timestep, x)
        self._latent = x = engine.method.corrected(x) if x.shape == self._shape else x
        try:
            guided = executor(x, timestep, *args, **kwargs)
        except Unforeseen:
            guided = executor(x, timestep, *args, **kwargs)
        finally:
            self._latent = None
        if engine.now.sigma is None:
            engine.decide(timestep, x)
        guided, step = engine.commit(guided)
        record.steps.append(step)
        record.expected = record.sections * engine.method.evaluations
        self.on_step()
        return guided

    def _guidance_pass(self, executor: Executor, *arguments: Any) -> list[Tensor]:
        """The CALC_COND_BATCH wrapper."""
        call, engine = Call(*arguments), self.engine
        if self._latent is None or self._in_pass:
            return executor(*arguments)
        if call.keeps_state:
            engine.off = engine.off or Reason.STATEFUL
        elif call.x.shape != self._latent.shape and not call.window:
            engine.off = engine.off or Reason.TILED
        if engine.off:
            engine.compute(engine.off)
            return executor(*arguments)
        if engine.now.sigma is None:
            self.passes.probe(call)
            engine.decide(call.timestep, self._latent)
        sigma = engine.now.sigma
        assert sigma is not None
        branches = engine.begin_pass(call.signatures(sigma))
        self._in_pass = True
        try:
            return self.passes.run(executor, call, branches, sigma, skip=engine.now.reason is None)
        finally:
            self._in_pass = False
