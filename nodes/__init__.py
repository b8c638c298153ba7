"""The pack's nodes, one to a file."""

import importlib
import logging

from comfy_api.latest import ComfyExtension, io

from .host.journal import add_route

_NODES = {
    "patch_model": "OriCachePatchModel",
    "report": "OriCacheReport",
    "compare": "OriCacheCompare",
    "framepack_loader": "ARCacheFramePackLoader",
    "framepack_fit_image": "ARCacheFramePackFitImage",
    "framepack_section_prompt": "ARCacheFramePackSectionPrompt",
    "framepack_sampler": "ARCacheFramePackSampler",
    "framepack_decode": "ARCacheFramePackDecode",
}


class OriCacheExtension(ComfyExtension):
    async def on_load(self) -> None:
        add_route()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        """Imports each node by itself, so that a host symbol that has moved costs only the nodes that need it."""
        nodes = []
        for module, name in _NODES.items():
            try:
                nodes.append(getattr(importlib.import_module(f".{module}", __package__), name))
            except (ImportError, AttributeError) as error:
                logging.warning(f"OriCache: {name} is unavailable in this ComfyUI ({error}). Update the node pack.")
        return nodes


async def comfy_entrypoint() -> OriCacheExtension:
    return OriCacheExtension()
