"""The setting, a prompt's samplers, and a recent prompt's counts."""

import json
from graphlib import CycleError
from typing import Any

from aiohttp import web

from ..reporting.history import is_waiting, started
from ..reporting.report import as_json
from ..reporting.store import server
from .graph import Graph
from .queueing import on_prompt, refusal, refuse_unknown_presets
from .setting import every_prompt, is_preset, no_such_preset, set_every_prompt
from .survey import survey

EVENT = "oricache.settings"


async def _field(request: web.Request, name: str) -> Any:
    try:
        return (await request.json())[name]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


async def _settings(_: web.Request) -> web.Response:
    return web.json_response({"every_prompt": every_prompt()})


async def _change_settings(request: web.Request) -> web.Response:
    if (preset := await _field(request, "every_prompt")) is None:
        return refusal("invalid_settings", 'The body is not JSON with every_prompt. Send {"every_prompt": "balanced"}.')
    if not is_preset(preset):
        return refusal("unknown_preset", no_such_preset("every_prompt", preset))
    try:
        set_every_prompt(preset)
    except OSError as error:
        return refusal("not_saved", f"The setting could not be saved ({error}). Make ComfyUI's user folder writable.")
    server().send_sync(EVENT, {"every_prompt": preset})
    return await _settings(request)


async def _samplers(request: web.Request) -> web.Response:
    try:
        graph = Graph(await _field(request, "prompt"))
    except CycleError:
        return refusal("dependency_cycle", "The wires form a loop. Remove one of its wires.")
    except (AttributeError, LookupError, TypeError, ValueError):
        return refusal("invalid_prompt", 'Send {"prompt": …}, with a prompt in the API\'s format.')
    return web.json_response(survey(graph))


async def _report(request: web.Request) -> web.Response:
    key = request.match_info["id"]
    if is_waiting(key):
        return web.json_response({"status": "waiting"} | json.loads(as_json([])))
    if not (prompt := started(key)):
        raise web.HTTPNotFound(text="ComfyUI's history has no such prompt.")
    ending = "finished" if prompt.message("execution_success") else "stopped"
    report = json.loads(as_json(prompt.results.behind(*prompt.ends)))
    return web.json_response({"status": ending if prompt.entry else "running"} | report)


def add_prompt_routes() -> None:
    if host := server():
        host.routes.get("/oricache/settings")(_settings)
        host.routes.post("/oricache/settings")(_change_settings)
        host.routes.post("/oricache/samplers")(_samplers)
        host.routes.get("/oricache/prompts/{id}/report")(_report)
        host.add_on_prompt_handler(on_prompt)
        if not host.app.middlewares.frozen:  # it is, if the pack is loaded into a running server
            host.app.middlewares.append(refuse_unknown_presets)
