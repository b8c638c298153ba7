"""The pack's nodes, one to a file."""

import importlib
import logging
from typing import Any

from comfy_api.latest import ComfyExtension, io

_NODES = {
    "patch_model": "OriCachePatchModel",
    "report": "OriCacheReport",
    "compare": "OriCacheCompare",
    "compare_results": "OriCacheCompareResults",
    "framepack_loader": "ARCacheFramePackLoader",
    "framepack_fit_image": "ARCacheFramePackFitImage",
    "framepack_encode_video": "ARCacheFramePackEncodeVideo",
    "framepack_text_encode": "ARCacheFramePackTextEncode",
    "framepack_section_prompt": "ARCacheFramePackSectionPrompt",
    "framepack_sampler": "ARCacheFramePackSampler",
    "framepack_decode": "ARCacheFramePackDecode",
}


def _part(module: str, name: str) -> Any:
    """Each part is imported by itself, so that a host symbol that has moved costs only those that need it."""
    try:
        return getattr(importlib.import_module(f".{module}", __package__), name)
    except (ImportError, AttributeError) as error:
        logging.warning(f"OriCache: {name} is unavailable in this ComfyUI ({error}). Update the node pack.")
        return None


class OriCacheExtension(ComfyExtension):
    async def on_load(self) -> None:
        if add_route := _part("reporting.route", "add_route"):
            add_route()
        if add_routes := _part("framepack.sampling.live", "add_routes"):
            add_routes()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [node for module, name in _NODES.items() if (node := _part(module, name))]


async def comfy_entrypoint() -> OriCacheExtension:
    return OriCacheExtension()
