"""Runs plans on a subject and scores them. Every result is stored at once, so that a stopped run resumes."""

import functools
import itertools
import json
import math
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from .metrics import picture_metrics
from .subjects import Case, Plan, Subject, Videos

BLOCK = r"blocks\.|layers\."
NEGLIGIBLE = r"_mod\.|modulation|adaln|txt_in|refiner|context_block"  # at real size, though not in a miniature
SHOWN = 6  # pictures on the contact sheet


class Store:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None, timeout=60)
        self._database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value)")

    def remember(self, key: str, make: Callable[[], Any]) -> Any:
        """What `make` returned the first time: a tensor, or anything that JSON holds."""
        found = self._database.execute("SELECT value FROM results WHERE key = ?", [key]).fetchone()
        if not found:
            value = make()
            found = [
                safetensors.torch.save({"": value.contiguous()}) if isinstance(value, Tensor) else json.dumps(value)
            ]
            self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", [key, *found])
        return safetensors.torch.load(found[0])[""] if isinstance(found[0], bytes) else json.loads(found[0])


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_memory(work: Callable[[], Any]) -> int:
    """The most bytes of tensors alive at once during `work`, beyond those alive before it."""
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@contextmanager
def counting(network: nn.Module) -> Iterator[list[int]]:
    """Yields the multiplications of each linear layer that runs in the network's blocks, whoever skips the others."""
    counts: list[int] = []

    def count(layer: Any, _: Any, out: Tensor) -> None:
        counts.append(out.numel() * layer.in_features)

    layers = {name: layer for name, layer in network.named_modules() if hasattr(layer, "in_features")}
    stack = [layer for name, layer in layers.items() if re.search(BLOCK, name) and not re.search(NEGLIGIBLE, name)]
    with ExitStack() as hooks:
        for layer in stack or layers.values():
            hooks.enter_context(layer.register_forward_hook(count))
        yield counts


def pooled(psnrs: Iterable[float]) -> float:
    """The PSNR of the mean error, so that one picture that went wrong is not hidden by the others."""
    return -10 * math.log10(fmean(10 ** (-psnr / 10) for psnr in psnrs))


@dataclass(frozen=True)
class Row:
    method: str
    steps: int
    budget: int
    results: list[dict[str, Any]]  # one for each case
    setting: str = ""
    memory: int = 0

    def values(self, metric: str, first: int | None = None) -> list[float]:
        """One for each picture. Given `first`, one for each video, over that many sections."""
        if first:
            return [fmean(result[metric][:first]) for result in self.results]
        return [value for result in self.results for value in result[metric]]

    def psnr(self, first: int | None = None) -> float:
        return pooled(self.values("psnr", first))

    def mean(self, name: str) -> float:
        listed = isinstance(self.results[0][name], list)
        return fmean(self.values(name) if listed else [result[name] for result in self.results])


@dataclass(frozen=True)
class Meter:
    subject: Subject
    store: Store
    lpips: Any = None

    def run(self, plan: Plan, case: Case) -> tuple[Tensor, int, float]:
        """The latent, the work done, and the seconds taken."""
        with plan.context(), counting(self.subject.model.model.diffusion_model) as counts:
            start = clock()
            latent = self.subject.sample(plan, case)
            return latent.cpu(), sum(counts), clock() - start

    def reference(self, case: Case, steps: int) -> tuple[Tensor, dict[str, Any]]:
        """The uncached latent, with its run's work and seconds."""
        key = f"{self.subject.name}/reference/{steps}/{case.seed}"
        run = functools.cache(lambda: self.run(Plan(steps), case))
        cost = self.store.remember(f"{key}/cost", lambda: dict(zip(("work", "seconds"), run()[1:], strict=True)))
        return self.store.remember(key, lambda: run()[0]), cost

    def sigmas(self, steps: int) -> list[float]:
        """Of each evaluation in a run, or in one section of a video."""
        seen: dict[Any, list[float]] = defaultdict(list)

        def note(_: Any, call: Any) -> Tensor:
            seen[call["cond_or_uncond"][0]].append(float(call["timestep"][0]))
            return call["input"] / 2

        def stub(model: Any) -> Any:
            model = model.clone()
            model.set_model_unet_function_wrapper(note)
            return model

        self.subject.sample(Plan(steps, stub), self.subject.tuning)
        return next(iter(seen.values()))[: steps if isinstance(self.subject, Videos) else None]

    def score(self, key: str, plan: Plan, case: Case, steps: int) -> dict[str, Any]:
        """Against the uncached run of `steps` steps. Work is in steps of that run."""
        key = f"{self.subject.name}/{key}/{case.seed}"

        def make() -> dict[str, Any]:
            reference, cost = self.reference(case, steps)
            latent, work, seconds = (reference, *cost.values()) if plan == Plan(steps) else self.run(plan, case)
            if case is self.subject.cases[0]:
                self.store.remember(f"{key}/latent", lambda: latent)
            lpips = None if case is self.subject.tuning else self.lpips
            metrics = picture_metrics(self.subject.pictures(latent), self.subject.pictures(reference), lpips)
            spent = {
                "computed": plan.work or steps * work / cost["work"],
                "seconds": seconds,
                "latent": f"{key}/latent",
            }
            return spent | {name: self.subject.per_unit(values) for name, values in metrics.items()}

        return self.store.remember(key, make)

    def row(self, method: str, plan: Plan, steps: int, budget: int = 0) -> Row:
        results = [self.score(f"{steps}/{budget}/{method}", plan, case, steps) for case in self.subject.cases]
        return Row(method, steps, budget, results)

    def fewer_steps(self, cached: Row) -> Row:
        """The plain run that does at least as much work."""
        work = cached.mean("computed") - 0.15  # a probe's few layers do not earn a whole step
        rows = (self.row("fewer steps", Plan(steps), cached.steps, steps) for steps in itertools.count(math.ceil(work)))
        return next(row for row in rows if row.mean("computed") >= work)

    def memory(self, key: str, plan: Plan) -> int:
        work = functools.partial(self.run, plan, self.subject.tuning)
        return self.store.remember(f"{self.subject.name}/{key}/memory", lambda: peak_memory(work))

    def shown(self, row: Row) -> Tensor:
        """Some pictures of the first case."""
        pictures = self.subject.pictures(self.store.remember(row.results[0]["latent"], lambda: None))
        return pictures[torch.linspace(0, len(pictures) - 1, min(SHOWN, len(pictures))).long()]
