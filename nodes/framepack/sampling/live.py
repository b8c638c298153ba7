"""Shows the editor each finished section, and takes its request to stop after the current one."""

import base64
import io
import uuid
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web
from comfy.latent_formats import HunyuanVideo
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context
from latent_preview import Latent2RGBPreviewer
from torch import Tensor

from ...reporting.store import keep_recent, running_tab, server

EVENT = "oricache.framepack"
ROUTE = "/oricache/framepack"
KEPT_VIDEOS = 8


def filmstrip(latent: Tensor) -> str:
    """A data URL of the latent frames, one above another, at a pixel for each cell. Needs no VAE."""
    scale = HunyuanVideo()
    previewer = Latent2RGBPreviewer(scale.latent_rgb_factors, scale.latent_rgb_factors_bias)
    file = io.BytesIO()
    previewer.decode_latent_to_preview(scale.process_in(latent).flatten(2, 3)).save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


@dataclass
class Live:
    sections: int
    tab: str | None = None
    node: str | None = None  # None when no editor can be watching
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    status: str = "running"  # "stopping", and then "finished", "kept" or "failed"
    clips: list[dict[str, Any]] = field(default_factory=list)

    def message(self, first_clip: int = 0) -> dict[str, Any]:
        return vars(self) | {"clips": self.clips[first_clip:]}

    def send(self, first_clip: int) -> None:
        if self.node:
            server().send_sync(EVENT, self.message(first_clip), server().client_id)

    def show(self, place: int, latent: Tensor, restored: bool) -> None:
        """`place` counts in playback order."""
        if self.node:
            self.clips.append(
                {"place": place, "frames": latent.shape[2], "strip": filmstrip(latent), "restored": restored}
            )
            self.send(len(self.clips) - 1)


_videos: OrderedDict[tuple[str | None, str], Live] = OrderedDict()  # by tab and node
_early_stops: Counter[str] = Counter()  # by node


def early_stops() -> str:
    """A sampler's fingerprint: ComfyUI must not serve a shortened video from its cache as the whole one."""
    context = get_executing_context()
    return f"{context.node_id}: {_early_stops[context.node_id]}" if context else ""


@contextmanager
def watched(sections: int) -> Iterator[Live]:
    """Surrounds a run, which sets the status to "kept" if it ends early."""
    live, context = Live(sections), get_executing_context()
    if context and server():
        live.tab = running_tab()
        live.node = node = get_progress_state().dynprompt.get_display_node_id(context.node_id)
        keep_recent(_videos, (live.tab, node), live, KEPT_VIDEOS)
    live.send(0)
    outcome = "failed"
    try:
        yield live
        outcome = "kept" if live.status == "kept" else "finished"
    finally:
        live.status = outcome
        if context and outcome == "kept":
            _early_stops[context.node_id] += 1
        live.send(len(live.clips))


async def _latest(_: web.Request) -> web.Response:
    return web.json_response([live.message() for live in list(_videos.values())])


async def _stop(request: web.Request) -> web.Response:
    for live in list(_videos.values()):
        if live.run == request.match_info["run"]:
            if live.status == "running":  # a second click, or one as the run ends, is no error
                live.status = "stopping"
                live.send(len(live.clips))
            return web.json_response({})
    return web.json_response({"error": "That video is not being generated."}, status=404)


def add_routes() -> None:
    if host := server():
        host.routes.get(ROUTE)(_latest)
        host.routes.post(ROUTE + "/{run}/stop")(_stop)
