"""Tells the log, the editor and the report node what each run did.

The host may serve a sampler from its cache long after it ran, even under another node id. So records
are filed as the host files outputs: under a digest of the sampler node and all that feeds it.
This is the pack's only state that outlives a run. It is bounded and holds no tensors.
"""

import hashlib
import json
import logging
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context

from ..caching.record import Record

EVENT = "oricache.run"
ROUTE = "/oricache/runs"
PATCH_NODE = "OriCachePatchModel"  # the host tells two equal ones apart by their ids
KEPT_SAMPLERS = 256


@dataclass
class _Entry:
    execution: tuple[str, str]  # the prompt's id and the sampler's
    runs: list[tuple[str | None, Record]] = field(default_factory=list)  # with the patch node's id


_entries: OrderedDict[str, _Entry] = OrderedDict()


def _server() -> Any:
    """None when ComfyUI is used as a library."""
    return getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)


def _digest(graph: Any, node_id: str, known: dict[str, str]) -> str:
    """Without recursion, as a chain of nodes may be longer than Python's stack."""
    waiting = [(node_id, False)]
    while waiting:
        current, ready = waiting.pop()
        node = graph.get_node(current) if graph.has_node(current) else {}
        inputs = node.get("inputs", {})
        if ready:
            kind = node.get("class_type")
            inputs = {name: [known[value[0]], value[1]] if is_link(value) else value for name, value in inputs.items()}
            identity = [kind, current if kind == PATCH_NODE else None, node.get("is_changed"), inputs]
            known[current] = hashlib.sha256(json.dumps(identity, sort_keys=True, default=repr).encode()).hexdigest()
        elif current not in known:
            known[current] = ""  # ends a cycle among nodes that never run
            waiting += [(current, True), *((value[0], False) for value in inputs.values() if is_link(value))]
    return known[node_id]


def _runs_of(node_id: str, known: dict[str, str]) -> list[tuple[str | None, Record]]:
    entry = _entries.get(_digest(get_progress_state().dynprompt, node_id, known))
    return list(entry.runs) if entry else []


def _prompt() -> dict[str, Any]:
    """Which prompt this is, and which editor tab it came from, if any."""
    prompt_id = get_progress_state().prompt_id
    try:
        queue = _server().prompt_queue
        running = [item for item in queue.get_current_queue_volatile()[0] if item[1] == prompt_id]
        item = running[0] if running else queue.get_history(prompt_id)[prompt_id]["prompt"]
        return {"prompt": prompt_id, "workflow": item[3]["extra_pnginfo"]["workflow"]["id"]}
    except (AttributeError, LookupError, TypeError):
        return {"prompt": prompt_id, "workflow": None}


def _message(sampler: str, index: int, patch_node: str | None, record: Record, first_step: int = 0) -> dict[str, Any]:
    shown = get_progress_state().dynprompt.get_display_node_id
    place = {"node": shown(patch_node or sampler), "sampler": shown(sampler), "run": index, "first_step": first_step}
    return place | record.as_dict(first_step)


def _file(context: Any, patch_node: str | None, record: Record) -> int:
    key = _digest(get_progress_state().dynprompt, context.node_id, {})
    entry = _entries.pop(key, None)
    if entry is None or entry.execution != (context.prompt_id, context.node_id):
        entry = _Entry((context.prompt_id, context.node_id))
    entry.runs.append((patch_node, record))
    _entries[key] = entry
    if len(_entries) > KEPT_SAMPLERS:
        _entries.popitem(last=False)
    return len(entry.runs) - 1


@contextmanager
def reporting(record: Record, patch_node: str | None = None) -> Iterator[Callable[[], None]]:
    """Surrounds a run. Yields a function to call after each step."""
    context, server = get_executing_context(), _server()
    index = _file(context, patch_node, record) if context else 0
    prompt = _prompt() if context and server else None

    def send(first_step: int) -> None:
        if context and prompt:
            run = _message(context.node_id, index, patch_node, record, first_step)
            server.send_sync(EVENT, {**prompt, "runs": [run]}, server.client_id)

    try:
        yield lambda: send(len(record.steps) - 1)
        record.status = "finished"
    finally:
        if record.status == "running":
            record.status = "stopped"
        logging.info(record.summary())
        send(0)


def records_feeding(node_id: str, input_name: str) -> list[Record]:
    """The runs of the node that is wired to this input, in the prompt now executing."""
    source = get_progress_state().dynprompt.get_node(node_id)["inputs"][input_name][0]
    return [record for _, record in _runs_of(source, {})]


async def _latest_runs(_: web.Request) -> web.Response:
    """The runs behind the latest prompt's samplers, whether those ran or were served from the cache."""
    known: dict[str, str] = {}
    samplers = sorted(get_progress_state().dynprompt.all_node_ids())
    runs = [_message(node, index, *run) for node in samplers for index, run in enumerate(_runs_of(node, known))]
    return web.json_response({**_prompt(), "runs": runs})


def add_route() -> None:
    if server := _server():
        server.routes.get(ROUTE)(_latest_runs)
