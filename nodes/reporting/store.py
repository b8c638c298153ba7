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
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from comfy_execution.graph import DynamicPrompt
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context

from ..caching.record import Record
from .canvas import plain
from .stopwatch import Stopwatch

EVENT = "oricache.run"
TAB = "oricache_tab"  # in the `extra` of a workflow that the editor queues
PATCH_NODE = "OriCachePatchModel"  # the host tells two equal ones apart by their ids
COMPARE_NODE, REPORT_NODE = "OriCacheCompare", "OriCacheReport"
KEPT_SAMPLERS, KEPT_PROMPTS = 256, 32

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
_graphs: OrderedDict[str, DynamicPrompt] = OrderedDict()  # as executed: the history lacks the files' fingerprints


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

    def __init__(self, prompt_id: str, graph: DynamicPrompt) -> None:
        self.id, self.graph = prompt_id, graph
        self._digests: dict[str, str] = {}

    @classmethod
    def running(cls) -> "Prompt":
        state = get_progress_state()
        keep_recent(_graphs, state.prompt_id, state.dynprompt, KEPT_PROMPTS)
        return cls(state.prompt_id, state.dynprompt)

    @classmethod
    def of(cls, item: QueueItem) -> "Prompt":
        if item[1] == get_progress_state().prompt_id:
            return cls.running()
        return cls(item[1], _graphs.get(item[1]) or DynamicPrompt(item[2]))

    def node(self, node_id: str) -> dict[str, Any]:
        return self.graph.get_node(node_id) if self.graph.has_node(node_id) else {"class_type": None, "inputs": {}}

    def _upstream(self, node_id: str, wanted: Callable[[str], bool]) -> Iterator[str]:
        """Each node after those that feed it. Without recursion, as a chain may be longer than Python's stack."""
        waiting, seen = [(node_id, False)], set()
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
        for current in self._upstream(node_id, lambda one: one not in self._digests):
            self._digests[current] = self._hash(current)
        return self._hash(node_id, ignored) if ignored else self._digests[node_id]

    def runs_of(self, node_id: str) -> list[Filed]:
        """This prompt's, or else those of an earlier one whose result the host may have kept."""
        runs = list(_runs.get(self.digest(node_id), ()))
        return runs if all(run.prompt_id == self.id or run.record.status == "finished" for run in runs) else []

    def runs_behind(self, node_id: str) -> list[Filed]:
        """Earliest first. A comparison's trials are no part of any latent."""
        nodes = self._upstream(node_id, lambda one: self.node(one).get("class_type") != COMPARE_NODE)
        return list({run.order: run for node in nodes for run in self.runs_of(node)}.values())

    def describe(self, run: Filed, sampler: str) -> dict[str, Any]:
        """The whole run for the editor, with the widget values that it ran on. A wired input's is None."""
        shown, owner = self.graph.get_display_node_id, run.patch_node or sampler
        inputs = {
            node: {name: None if is_link(value) else value for name, value in self.node(node)["inputs"].items()}
            for node in (owner, sampler)
            if shown(node) == node
        }
        place = {"node": shown(owner), "sampler": shown(sampler), "order": run.order, "first_step": 0}
        return place | {"reused": run.prompt_id != self.id, "inputs": inputs} | run.record.as_dict()


def tab_of(item: QueueItem) -> str | None:
    """The editor tab that queued a prompt, if any."""
    try:
        return str(item[3]["extra_pnginfo"]["workflow"]["extra"][TAB])
    except (LookupError, TypeError):
        return None


def running_tab() -> str | None:
    """The editor tab that queued the prompt now executing, if any."""
    running = host.prompt_queue.get_current_queue_volatile()[0] if (host := server()) else []
    return next((tab_of(item) for item in running if item[1] == get_progress_state().prompt_id), None)


def _file(prompt: Prompt, run: Filed) -> None:
    key = prompt.digest(run.sampler)
    earlier = [one for one in _runs.get(key, ()) if (one.prompt_id, one.sampler) == (run.prompt_id, run.sampler)]
    keep_recent(_runs, key, [*earlier, run], KEPT_SAMPLERS)


def _announcer(record: Record, patch_node: str | None) -> Callable[[bool], None]:
    """Files the run. Returns a function that sends the editor all of it, or just what the latest step changed."""
    if not (context := get_executing_context()):
        return lambda _: None
    prompt, run, host = Prompt.running(), Filed(record, context.prompt_id, context.node_id, patch_node), server()
    _file(prompt, run)
    tab, playback = running_tab(), list(record.playback)

    def send(whole: bool) -> None:
        if whole:
            message = prompt.describe(run, run.sampler)
        else:
            first = max(len(record.steps) - 2, 0)  # a step's miss is known one step later
            message = {"order": run.order, "first_step": first} | record.progress(first)
            if playback != record.playback:
                playback[:] = record.playback
                message["playback"] = record.playback_rows()
        host.send_sync(EVENT, {"tab": tab, "prompt": prompt.id, "run": message}, host.client_id)

    return send if tab else lambda _: None


@contextmanager
def reporting(record: Record, patch_node: str | None = None) -> Iterator[Callable[[], None]]:
    """Surrounds a run. Yields a function to call after each step."""
    send, stopwatch = _announcer(record, patch_node), Stopwatch(record)

    def on_step() -> None:
        stopwatch.lap()
        send(False)

    send(True)
    finished = False
    try:
        yield on_step
        finished = True
    finally:
        stopwatch.stop(finished)
        record.status = "finished" if finished else "stopped"
        logging.info(plain(record.summary()))
        send(True)


def records_behind(node_id: str) -> list[Record]:
    """The runs that led to this node of the prompt now executing."""
    return [run.record for run in Prompt.running().runs_behind(node_id)]


def running_digest(ignored: str) -> str | None:
    """Stands for the node now executing and all that feeds it, less one input."""
    context = get_executing_context()
    return Prompt.running().digest(context.node_id, ignored) if context else None
