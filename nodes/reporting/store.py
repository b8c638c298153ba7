"""Times and files a run, and tells the log and the editor as it goes. No error here reaches the job."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context

from .canvas import plain
from .chosen_tau import note_other_settings
from .guard import harmless
from .prompt import COMPARE_NODE, executing
from .record import Record
from .results import Filed, latest
from .stopwatch import Stopwatch

EVENT = "oricache.run"
MANY_STEPS, SHORTEST_GAP = 200, 0.1  # past this many steps, the editor hears of a run at most every so many seconds
FILE, TIME, SEND = "file this run", "time this run", "show this run as it went"

Server = Any


def server() -> Server:
    """None when ComfyUI is used as a library."""
    return getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)


def _file(record: Record, patch_node: str | None) -> bool:
    """False when no prompt is executing, and for a comparison's trials, which are no part of any latent."""
    if not (nodes := executing()):
        return False
    (sampler, origin), results = nodes, latest()
    if results.prompt.kinds[sampler] == COMPARE_NODE:
        return False
    graph, node = get_progress_state().dynprompt, get_executing_context().node_id
    patch_node = patch_node and graph.get_display_node_id(patch_node)
    results.file(sampler, Filed(record, results.prompt.id, node, origin, patch_node))
    note_other_settings(record, graph.original_prompt, patch_node)
    return True


def _broadcast(progress: dict[str, Any] | None = None) -> None:
    """To every open editor, as the one that queued a long job may have been closed."""
    if host := server():
        host.send_sync(EVENT, {"run": progress})


def announce(record: Record) -> None:
    """Tells the editors to fetch the results again, after a change that is not a step."""
    with harmless(SEND, record):
        _broadcast()


def show(output: dict[str, Any]) -> None:
    """Gives the editors the output of the node now executing, with no wait for the rest of the job."""
    with harmless("show a node's result"):
        if nodes := executing():
            latest().outputs[nodes[0]] = output
            _broadcast()


def _log(record: Record) -> None:
    context = get_executing_context()
    place = f" [prompt {context.prompt_id}, node {context.node_id}]" if context else ""
    logging.info(plain(record.summary()) + place)


@contextmanager
def reporting(record: Record, patch_node: str | None = None) -> Iterator[Callable[[], None]]:
    """Surrounds a run. Yields a function to call after each step."""
    filed, stopwatch = False, None
    with harmless(FILE, record):
        filed = _file(record, patch_node)
    with harmless(TIME, record):
        stopwatch = Stopwatch(record)
    sent_steps, sent_at = 0, 0.0

    def on_step() -> None:
        nonlocal sent_steps, sent_at
        with harmless(TIME, record):
            if stopwatch:
                stopwatch.lap()
        if filed and (sent_steps < MANY_STEPS or record.seconds - sent_at >= SHORTEST_GAP):
            first = max(sent_steps - 1, 0)  # a step's miss is known one step later
            sent_steps, sent_at = len(record.steps), record.seconds
            with harmless(SEND, record):
                _broadcast({"id": record.id, "first_step": first} | record.progress(first))

    finished = False
    try:
        announce(record)
        yield on_step
        finished = True
    finally:
        with harmless(TIME, record):
            if stopwatch:
                stopwatch.stop(finished)
        record.status = "finished" if finished else "stopped"
        with harmless("sum up this run", record):
            _log(record)
        announce(record)
