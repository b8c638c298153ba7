"""Runs plans on a subject and scores them. Every result is stored at once, so that a stopped run resumes."""

import functools
import itertools
import json
import math
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import safetensors.torch
import torch
from oricache.nodes.host.families import family_of
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor

from .subjects import Case, Plan, Subject

IDENTICAL = 100.0  # dB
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


def load_lpips(path: Path) -> Any:
    import lpips

    network = lpips.LPIPS(pretrained=False, pnet_rand=True, verbose=False)
    safetensors.torch.load_model(network, path)
    return network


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

    def mean(self, name: str) -> float:
        return fmean(result[name] for result in self.results)


@dataclass(frozen=True)
class Meter:
    subject: Subject
    store: Store
    lpips: Any = None

    def run(self, plan: Plan, case: Case) -> tuple[Tensor, int, float]:
        """The latent, the batch rows that passed through the blocks, and the seconds taken."""
        network, rows = self.subject.model.model.diffusion_model, []
        counted = network.get_submodule(family_of(network).probe or "")  # a probe leaves before this returns
        with plan.context(), counted.register_forward_hook(lambda _, args, __: rows.append(len(args[0]))):
            start = clock()
            latent = self.subject.sample(plan, case)
            return latent.cpu(), sum(rows), clock() - start

    def reference(self, case: Case, steps: int, sampler: str = "euler") -> tuple[Tensor, int]:
        key = f"{self.subject.name}/reference/{steps}/{sampler}/{case.seed}"
        run = functools.cache(lambda: self.run(Plan(steps, sampler=sampler), case))
        return self.store.remember(key, lambda: run()[0]), self.store.remember(f"{key}/rows", lambda: run()[1])

    def score(self, key: str, plan: Plan, case: Case, steps: int) -> dict[str, Any]:
        """Against the uncached run of `steps` steps."""
        key = f"{self.subject.name}/{key}/{case.seed}"

        def make() -> dict[str, Any]:
            reference, all_rows = self.reference(case, steps, plan.sampler)
            latent, rows, seconds = self.run(plan, case)
            if case is self.subject.cases[0]:
                self.store.remember(f"{key}/latent", lambda: latent)
            metrics = self._metrics(self.subject.pictures(latent), self.subject.pictures(reference))
            return {"computed": steps * rows / all_rows, "seconds": seconds, "latent": f"{key}/latent", **metrics}

        return self.store.remember(key, make)

    def row(self, method: str, plan: Plan, steps: int, budget: int) -> Row:
        results = [self.score(f"{steps}/{budget}/{method}", plan, case, steps) for case in self.subject.cases]
        return Row(method, steps, budget, results)

    def memory(self, key: str, plan: Plan) -> int:
        work = functools.partial(self.run, plan, self.subject.tuning)
        return self.store.remember(f"{self.subject.name}/{key}/memory", lambda: peak_memory(work))

    def shown(self, row: Row) -> Tensor:
        """Some pictures of the first case."""
        pictures = self.subject.pictures(self.store.remember(row.results[0]["latent"], lambda: None))
        return pictures[torch.linspace(0, len(pictures) - 1, min(SHOWN, len(pictures))).long()]

    def _metrics(self, pictures: Tensor, references: Tensor) -> dict[str, list[float]]:
        metrics: dict[str, list[float]] = {"psnr": [], "ssim": []}
        for picture, reference in zip(pictures.nan_to_num(), references.nan_to_num(), strict=True):
            pair = reference.numpy(), picture.numpy()
            psnr = math.inf if picture.equal(reference) else peak_signal_noise_ratio(*pair, data_range=1)
            metrics["psnr"].append(min(float(psnr), IDENTICAL))
            metrics["ssim"].append(float(structural_similarity(*pair, data_range=1, channel_axis=-1)))
            if self.lpips:
                distance = self.lpips(picture.movedim(-1, 0), reference.movedim(-1, 0), normalize=True)
                metrics.setdefault("lpips", []).append(float(distance))
        return {name: self.subject.per_unit(values) for name, values in metrics.items()}
