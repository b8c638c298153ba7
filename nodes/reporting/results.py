"""What the pack made in each recent prompt, filed by node. It is bounded, and holds no tensors."""

import itertools
import threading
import time
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from comfy_execution.progress import get_progress_state

from .prompt import COMPARE_NODE, Prompt
from .record import Record

KEPT_PROMPTS, KEPT_PREVIEWS = 256, 8


@dataclass(frozen=True)
class Filed:
    record: Record
    prompt_id: str
    node: str  # the one that executed, which may be a loop's copy
    origin: str
    patch_node: str | None
    order: int = field(default_factory=itertools.count().__next__)


Runs = dict[tuple[str, str], list[Filed]]  # by the digests of the sampler and of its origin


class Results:
    """Of one prompt."""

    def __init__(self, prompt: Prompt, execution: weakref.ref[Any] | None = None) -> None:
        self.execution, self.first_seen = execution, time.time()
        self.outputs: dict[str, dict[str, Any]] = {}  # by node; the history has them only once the prompt has ended
        self.own: Runs = {}
        self._inherited: Runs = {}
        self.read(prompt)

    @property
    def runs(self) -> Runs:
        return self._inherited | self.own

    def read(self, prompt: Prompt) -> None:
        """Takes over the finished runs of earlier prompts that the host may serve from its cache in this one."""
        digests, inherited = set(prompt.digests.values()), {}
        for earlier in list(_kept.values()):
            for key, runs in (self._inherited if earlier is self else earlier.runs).items():
                if digests.issuperset(key):
                    inherited[key] = [run for run in runs if run.record.status == "finished"]
        self.prompt, self._inherited = prompt, inherited

    def file(self, sampler: str, run: Filed) -> None:
        """In place of what the same node did in an earlier prompt. A loop's other copies may still be cached."""
        for old in [one for one in all_runs() if one.record.previews][KEPT_PREVIEWS - 1 :]:
            old.record.previews.clear()
        key = self.prompt.digests[sampler], self.prompt.digests[run.origin]
        earlier = self._inherited.get(key, ())
        replaced = {one.order for one in earlier if one.node == run.node or one.origin != run.origin}
        self.own[key] = [*(one for one in self.runs.get(key, ()) if one.order not in replaced), run]

    def by_sampler(self, ends: Iterable[str]) -> dict[str, list[Filed]]:
        """The runs that lead to these nodes. Equal samplers share theirs. What feeds a comparison leads nowhere."""
        by_digest: dict[str, list[Filed]] = {}
        for (sampler, _), runs in self.runs.items():
            by_digest.setdefault(sampler, []).extend(runs)
        nodes = self.prompt.upstream(ends, lambda node: self.prompt.kinds[node] != COMPARE_NODE)
        found = {node: by_digest.get(self.prompt.digests[node]) for node in nodes}
        return {node: sorted(runs, key=lambda run: run.order) for node, runs in found.items() if runs}

    def behind(self, *ends: str) -> list[Filed]:
        """Each run once, earliest first."""
        runs = {run.order: run for runs in self.by_sampler(ends).values() for run in runs}
        return [runs[order] for order in sorted(runs)]


_kept: dict[str, Results] = {}  # by prompt, oldest first
_lock = threading.Lock()  # the routes look in from another thread


def latest() -> Results:
    """Of the prompt that is running, or else of the last one to have run."""
    with _lock:
        execution = get_progress_state()
        prompt = Prompt(execution.prompt_id, dict(execution.dynprompt.original_prompt))
        results = _kept.get(prompt.id)
        if results and results.execution and results.execution() is execution:  # a script may use one id twice
            results.read(prompt)  # fingerprints are added as it starts, and some nodes write to it
            return results
        results = Results(prompt, weakref.ref(execution))
        _kept.pop(prompt.id, None)
        _kept[prompt.id] = results
        if len(_kept) > KEPT_PROMPTS:
            del _kept[next(iter(_kept))]
        return results


def results_of(prompt_id: str) -> Results | None:
    """None if the pack had no part in that prompt, or has forgotten it."""
    return latest() if prompt_id == get_progress_state().prompt_id else _kept.get(prompt_id)


def all_runs() -> list[Filed]:
    """Latest first."""
    runs = {run.order: run for results in list(_kept.values()) for runs in results.runs.values() for run in runs}
    return [runs[order] for order in sorted(runs, reverse=True)]


def record_with(record_id: str) -> Record | None:
    return next((run.record for run in all_runs() if run.record.id == record_id), None)
