"""Answers the editor: a workflow's last runs, how one prompt went, a run's previews, and a request to stop."""

import json
from typing import Any

from aiohttp import web

from .history import is_waiting, started
from .last_runs import last_runs, runs_in
from .results import record_with
from .store import announce, server


def _json(data: Any) -> web.Response:
    """A prompt from the API may hold NaN, which a browser refuses to parse."""
    return web.json_response(json.loads(json.dumps(data), parse_constant=str))


async def _workflow(request: web.Request) -> web.Response:
    return _json(last_runs(request.match_info["id"]))


async def _prompt(request: web.Request) -> web.Response:
    if is_waiting(request.match_info["id"]):
        return _json({"ended": False, "runs": []})
    if not (prompt := started(request.match_info["id"])):
        return _json(None)
    error = prompt.message("execution_error")
    return _json(
        {
            "ended": bool(prompt.entry),
            "runs": runs_in(prompt),
            "graph": prompt.item[2],
            "fingerprints": prompt.results.prompt.fingerprints,
            "error": f"{error['node_type']} failed: {error['exception_message'].strip()}" if error else None,
            "cancelled": bool(prompt.message("execution_interrupted")),
        }
    )


async def _stop(request: web.Request) -> web.Response:
    if not (record := record_with(request.match_info["id"])):
        raise web.HTTPNotFound(text="ComfyUI knows no such run.")
    if record.status == "running":  # a click as the run ends is no error
        record.stop_requested = True
        announce(record)
    return web.json_response({})


async def _preview(request: web.Request) -> web.Response:
    """An open editor may still list a preview that has been dropped, which is no error."""
    record = record_with(request.match_info["id"])
    picture = record.previews.get(int(request.match_info["number"])) if record else None
    return web.Response(body=picture, content_type="image/jpeg") if picture else web.Response(status=204)


def add_route() -> None:
    if host := server():
        host.routes.get("/oricache/workflows/{id}")(_workflow)
        host.routes.get("/oricache/prompts/{id}")(_prompt)
        host.routes.post("/oricache/runs/{id}/stop")(_stop)
        host.routes.get(r"/oricache/runs/{id}/preview/{number:\d{1,6}}")(_preview)
