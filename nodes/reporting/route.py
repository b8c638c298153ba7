"""Answers the editor with all that a tab's latest prompt has done, whether its samplers ran or were cached."""

from typing import Any

from aiohttp import web
from comfy_execution.progress import NodeState, get_progress_state

from .report import details, overview
from .store import REPORT_NODE, Prompt, server, tab_of

ROUTE = "/oricache/runs"


def _report(prompt: Prompt, node_id: str) -> dict[str, Any]:
    runs = prompt.runs_behind(node_id)
    return {
        "overview": overview([run.record for run in runs]),
        "runs": [{"order": run.order, "details": details(run.record)} for run in runs],
    }


def _latest(tab: str | None) -> dict[str, Any]:
    """With no tab, the latest prompt of all."""
    queue, state = server().prompt_queue, get_progress_state()
    done = [node for node, one in list(state.nodes.items()) if one["state"] is NodeState.Finished]
    with queue.mutex:
        started = [(entry["prompt"], entry["outputs"]) for entry in queue.history.values()]
        started += [(item, done) for item in queue.currently_running.values() if item[1] == state.prompt_id]
    for item, finished in reversed(started):
        if tab is None or tab_of(item) == tab:
            prompt = Prompt.of(item)
            nodes = sorted(prompt.graph.all_node_ids(), key=lambda node: (len(node), node))
            # Equal samplers share their runs. Each is shown once, under the one that made it if that is here.
            found = [(run, node) for node in nodes for run in prompt.runs_of(node)]
            own = {run.order for run, node in found if run.sampler == node}
            runs = {run.order: (run, node) for run, node in found if run.sampler == node or run.order not in own}
            reports = [node for node in finished if prompt.node(node)["class_type"] == REPORT_NODE]
            return {
                "prompt": prompt.id,
                "runs": [prompt.describe(run, node) for run, node in runs.values()],
                "reports": {node: _report(prompt, node) for node in reports},
            }
    return {"prompt": None, "runs": [], "reports": {}}


async def _answer(request: web.Request) -> web.Response:
    return web.json_response(_latest(request.query.get("tab")))


def add_route() -> None:
    if host := server():
        host.routes.get(ROUTE)(_answer)
