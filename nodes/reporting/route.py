"""Answers the editor: which prompts have run, what the cache did in one, a run's previews, and a request to stop."""

import json
from typing import Any

from aiohttp import web

from .history import recent, started
from .record import Record
from .store import announce, filed, server


def _json(data: Any) -> web.Response:
    """A prompt from the API may hold NaN, which a browser refuses to parse."""
    return web.json_response(json.loads(json.dumps(data), parse_constant=str))


async def _prompts(request: web.Request) -> web.Response:
    """`known` lists the prompts whose outlines the editor has."""
    (prompts, waiting), known = recent(), request.query.get("known", "").split(",")
    listed = [{"id": one.id, "running": not one.entry} | ({} if one.id in known else one.outline()) for one in prompts]
    return _json({"prompts": listed, "waiting": waiting})


async def _outcome(request: web.Request) -> web.Response:
    if not (prompt := started(request.match_info["id"])):
        raise web.HTTPNotFound(text="ComfyUI no longer knows that prompt.")
    return _json(prompt.outcome())


def _record(request: web.Request) -> Record:
    if not (run := filed(request.match_info["id"])):
        raise web.HTTPNotFound(text="ComfyUI knows no such run.")
    return run.record


async def _stop(request: web.Request) -> web.Response:
    record = _record(request)
    if record.status == "running":  # a click as the run ends is no error
        record.stop_requested = True
        announce(record)
    return web.json_response({})


async def _preview(request: web.Request) -> web.Response:
    """An open editor may still list a preview that has been dropped, which is no error."""
    run = filed(request.match_info["id"])
    picture = run.record.previews.get(int(request.match_info["number"])) if run else None
    return web.Response(body=picture, content_type="image/jpeg") if picture else web.Response(status=204)


def add_route() -> None:
    if host := server():
        host.routes.get("/oricache/prompts")(_prompts)
        host.routes.get("/oricache/prompts/{id}")(_outcome)
        host.routes.post("/oricache/runs/{id}/stop")(_stop)
        host.routes.get(r"/oricache/runs/{id}/preview/{number:\d{1,6}}")(_preview)
