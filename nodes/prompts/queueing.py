"""Speeds up a prompt as it is posted, if it asks for a preset or the setting gives it one."""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from ..reporting.guard import harmless
from ..reporting.prompt import PATCH_NODES, Nodes
from .graph import Graph
from .setting import OFF, every_prompt, is_preset, no_such_preset
from .variants import has_cache, sped_up


def refusal(kind: str, message: str) -> web.Response:
    """In the form of ComfyUI's own, which its clients know how to show."""
    error = {"type": kind, "message": message, "details": "", "extra_info": {}}
    return web.json_response({"error": error, "node_errors": {}}, status=400)


def _asked_for(posted: Any) -> Any:
    extra = posted.get("extra_data") if isinstance(posted, dict) else None
    return extra.get("oricache") if isinstance(extra, dict) else None


@web.middleware
async def refuse_unknown_presets(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> Any:
    """A prompt handler cannot do this, as ComfyUI swallows its errors."""
    if request.method == "POST" and request.path in ("/prompt", "/api/prompt"):
        try:
            asked = _asked_for(await request.json()) if b'"oricache"' in await request.read() else None
        except (json.JSONDecodeError, UnicodeError, RecursionError):  # for ComfyUI to answer
            asked = None
        if asked is not None and not is_preset(asked):
            return refusal("unknown_preset", no_such_preset("extra_data.oricache", asked))
    return await handler(request)


def _warn_of_preset_inputs(nodes: Nodes) -> None:
    """ComfyUI drops an input that a node does not have, without a word."""
    for key, node in nodes.items():
        if node.get("class_type") in PATCH_NODES and "preset" in node["inputs"]:
            logging.warning(
                f"OriCache: node {key} has no input named preset, so that is ignored. "
                "Set its tau, or leave the node out and name the preset in extra_data.oricache."
            )


def on_prompt(posted: Any) -> Any:
    with harmless("read this prompt, so it runs as it was sent"):
        _warn_of_preset_inputs(posted["prompt"])
        asked = _asked_for(posted)
        preset = asked or every_prompt()
        if preset == OFF:
            return posted
        graph = Graph(posted["prompt"])
        if not has_cache(graph):
            posted["prompt"] = sped_up(graph, preset)
        elif asked:
            logging.info(f"OriCache: this prompt has a cache already, so it runs as it was sent, and not at {preset}.")
    return posted
