"""Keeps what each run did, and tells the log and the editor as it goes.

The host may serve a sampler from its cache long after it ran, even under another node id. So records
are filed as the host files outputs: under a digest of the sampler node and all that feeds it.
What is kept is bounded, and records hold no tensors.
"""

import hashlib
import itertools
import json
import logging
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from comfy_execution.graph import DynamicPrompt
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import NodeState, ProgressRegistry, get_progress_state
from comfy_execution.utils import get_executing_context

from .canvas import plain
from .record import Record
from .stopwatch import Stopwatch

EVENT = "oricache.run"
PATCH_NODE = "OriCachePatchModel"  # the host tells two equal ones apart by their ids
COMPARE_NODE, REPORT_NODE = "OriCacheCompare", "OriCacheReport"
KEPT_SAMPLERS, KEPT_PROMPTS, KEPT_PREVIEWS = 256, 32, 8
MANY_STEPS, SHORTEST_GAP = 200, 0.1  # past this many steps, the editor hears of a run at most every so many seconds

Server = Any
QueueItem = Any


@dataclass(frozen=True)
class Filed:
    record: Record
    prompt_id: str
    sampler: str
    patch_node: str | None
    order: int = field(default_factory=itertools.count().__next__)


_runs: OrderedDict[str, list[Filed]] = OrderedDict()  # by the sampler's digest
_executions: OrderedDict[str, ProgressRegistry] = OrderedDict()  # the history lacks what ran, and files' fingerprints


def server() -> Server:
    """None when ComfyUI is used as a library."""
    return getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)


def keep_recent(kept: OrderedDict[Any, Any], key: Hashable, value: Any, limit: int) -> None:
    kept[key] = value
    kept.move_to_end(key)
    if len(kept) > limit:
        kept.popitem(last=False)


class Prompt:
    """A queued graph, and the runs behind its nodes."""

    def __init__(self, execution: ProgressRegistry) -> None:
        self.id, self.graph, self._execution = execution.prompt_id, execution.dynprompt, execution
        self._digests: dict[str, str] = {}

    @classmethod
    def running(cls) -> "Prompt":
        execution = get_progress_state()
        keep_recent(_executions, execution.prompt_id, execution, KEPT_PROMPTS)
        return cls(execution)

    @classmethod
    def of(cls, item: QueueItem) -> "Prompt":
        if item[1] == get_progress_state().prompt_id:
            return cls.running()
        return cls(_executions.get(item[1]) or ProgressRegistry(item[1], DynamicPrompt(item[2])))

    def node(self, node_id: str) -> dict[str, Any]:
        """As it was queued: a loop takes the wires off its End Loop as it runs."""
        if node_id in self.graph.original_prompt:
            return self.graph.original_prompt[node_id]
        return self.graph.get_node(node_id) if self.graph.has_node(node_id) else {"class_type": None, "inputs": {}}

    def finished(self) -> set[str]:
        """The nodes that have run so far, by the ids that the editor shows."""
        states = list(self._execution.nodes.items())
        return {self.graph.get_display_node_id(node) for node, one in states if one["state"] is NodeState.Finished}

    def upstream(self, node_id: str, wanted: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
        """The node and all that feeds it, each after its own sources. It stops at nodes that are not `wanted`."""
        waiting, seen = [(node_id, False)], set()  # no recursion, as a chain may be longer than Python's stack
        while waiting:
            current, ready = waiting.pop()
            if ready:
                yield current
            elif current not in seen and wanted(current):
                seen.add(current)
                links = filter(is_link, self.node(current).get("inputs", {}).values())
                waiting += [(current, True), *reversed([(link[0], False) for link in links])]

    def _hash(self, node_id: str, ignored: str = "") -> str:
        node = self.node(node_id)
        inputs = {
            name: [self._digests.get(value[0]), value[1]] if is_link(value) else value
            for name, value in node.get("inputs", {}).items()
            if name != ignored
        }
        changed = json.dumps(node.get("is_changed"), default=repr)
        kind = node.get("class_type")
        identity = [kind, kind == PATCH_NODE and node_id, self.id if "NaN" in changed else changed, inputs]
        return hashlib.sha256(json.dumps(identity, sort_keys=True, default=repr).encode()).hexdigest()

    def digest(self, node_id: str, ignored: str = "") -> str:
        for current in self.upstream(node_id, lambda one: one not in self._digests):
            self._digests[current] = self._hash(current)
        return self._hash(node_id, ignored) if ignored else self._digests[node_id]

    def runs_of(self, node_id: str) -> list[Filed]:
        """This prompt's, or else those of an earlier one whose result the host may have kept."""
        runs = list(_runs.get(self.digest(node_id), ()))
        return runs if all(run.prompt_id == self.id or run.record.status == "finished" for run in runs) else []

    def with_copies(self, nodes: Iterable[str]) -> list[str]:
        """The nodes, and those that stood in for them in a loop or another expansion."""
        own = dict.fromkeys(nodes)
        return [
            *own,
            *(node for node in list(self.graph.ephemeral_prompt) if self.graph.get_display_node_id(node) in own),
        ]

    def runs_behind(self, node_id: str) -> list[Filed]:
        """Earliest first. A comparison's trials are no part of any latent."""
        nodes = self.upstream(node_id, lambda one: self.node(one).get("class_type") != COMPARE_NODE)
        return list({run.order: run for node in self.with_copies(nodes) for run in self.runs_of(node)}.values())


def _all_runs() -> list[Filed]:
    """Latest first."""
    return sorted(itertools.chain(*list(_runs.values())), key=lambda run: -run.order)


def filed(record_id: str) -> Filed | None:
    return next((run for run in _all_runs() if run.record.id == record_id), None)


def _note_tau_from_other_settings(prompt: Prompt, run: Filed) -> None:
    """A τ that Compare chose holds only for the settings that it tried."""
    source = prompt.node(run.patch_node or "")["inputs"].get("tau")
    if not is_link(source) or prompt.node(source[0])["class_type"] != COMPARE_NODE:
        return
    tried, settings = prompt.node(source[0])["inputs"], run.record.settings
    differing = [
        one.name
        for one in fields(settings)
        if one.name not in ("tau", "calibrate", "cache_storage")
        and not is_link(value := tried.get(one.name, one.default))
        and value != getattr(settings, one.name)
    ]
    if differing:
        run.record.note(
            f"τ comes from OriCache Compare, which tried it with another {' and '.join(differing)}, "
            "so its sheet does not hold here. Set the two nodes alike."
        )


def _file(record: Record, patch_node: str | None) -> Filed | None:
    """None when no prompt is executing."""
    if not (context := get_executing_context()):
        return None
    prompt, run = Prompt.running(), Filed(record, context.prompt_id, context.node_id, patch_node)
    _note_tau_from_other_settings(prompt, run)
    for old in [one for one in _all_runs() if one.record.previews][KEPT_PREVIEWS - 1 :]:
        old.record.previews.clear()
    key = prompt.digest(run.sampler)
    earlier = [one for one in _runs.get(key, ()) if (one.prompt_id, one.sampler) == (run.prompt_id, run.sampler)]
    keep_recent(_runs, key, [*earlier, run], KEPT_SAMPLERS)
    return run


def _broadcast(run: Filed | None, progress: dict[str, Any] | None = None) -> None:
    """To every open editor, as the one that queued a long job may have been closed."""
    if run and (host := server()):
        host.send_sync(EVENT, {"prompt": run.prompt_id, "run": progress})


def announce(record: Record) -> None:
    """Tells the editors to fetch the whole run again, after a change that is not a step."""
    _broadcast(filed(record.id))


@contextmanager
def reporting(record: Record, patch_node: str | None = None) -> Iterator[Callable[[], None]]:
    """Surrounds a run. Yields a function to call after each step."""
    run, stopwatch = _file(record, patch_node), Stopwatch(record)

    sent_steps, sent_at = 0, 0.0

    def on_step() -> None:
        nonlocal sent_steps, sent_at
        stopwatch.lap()
        if run and (sent_steps < MANY_STEPS or record.seconds - sent_at >= SHORTEST_GAP):
            first = max(sent_steps - 1, 0)  # a step's miss is known one step later
            _broadcast(run, {"id": record.id, "first_step": first} | record.progress(first))
            sent_steps, sent_at = len(record.steps), record.seconds

    _broadcast(run)
    finished = False
    try:
        yield on_step
        finished = True
    finally:
        stopwatch.stop(finished)
        record.status = "finished" if finished else "stopped"
        logging.info(plain(record.summary()) + (f" [prompt {run.prompt_id}, node {run.sampler}]" if run else ""))
        _broadcast(run)


def running_digest(ignored: str) -> str | None:
    """Stands for the node now executing and all that feeds it, less one input."""
    context = get_executing_context()
    return Prompt.running().digest(context.node_id, ignored) if context else None
