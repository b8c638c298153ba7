"""The pack's nodes, one to a file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from comfy_api.latest import ComfyExtension, io


@contextmanager
def _part(name: str) -> Iterator[None]:
    """Each part is imported by itself, so that a host symbol that has moved costs only those that need it."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        logging.warning(f"OriCache: {name} is unavailable in this ComfyUI ({error}). Update the node pack.")


def _nodes() -> Iterator[type[io.ComfyNode]]:
    with _part("OriCachePatchModel"):
        from .patch_model import OriCachePatchModel

        yield OriCachePatchModel
    with _part("OriCachePatchPipe"):
        from .patch_pipe import OriCachePatchPipe

        yield OriCachePatchPipe
    with _part("OriCacheReport"):
        from .report import OriCacheReport

        yield OriCacheReport
    with _part("OriCacheCompare"):
        from .compare import OriCacheCompare

        yield OriCacheCompare
    with _part("OriCacheCompareResults"):
        from .compare_results import OriCacheCompareResults

        yield OriCacheCompareResults
    with _part("ARCacheFramePackLoader"):
        from .framepack_loader import ARCacheFramePackLoader

        yield ARCacheFramePackLoader
    with _part("ARCacheFramePackFitImage"):
        from .framepack_fit_image import ARCacheFramePackFitImage

        yield ARCacheFramePackFitImage
    with _part("ARCacheFramePackEncodeVideo"):
        from .framepack_encode_video import ARCacheFramePackEncodeVideo

        yield ARCacheFramePackEncodeVideo
    with _part("ARCacheFramePackTextEncode"):
        from .framepack_text_encode import ARCacheFramePackTextEncode

        yield ARCacheFramePackTextEncode
    with _part("ARCacheFramePackSectionPrompt"):
        from .framepack_section_prompt import ARCacheFramePackSectionPrompt

        yield ARCacheFramePackSectionPrompt
    with _part("ARCacheFramePackSampler"):
        from .framepack_sampler import ARCacheFramePackSampler

        yield ARCacheFramePackSampler
    with _part("ARCacheFramePackOneFrame"):
        from .framepack_one_frame import ARCacheFramePackOneFrame

        yield ARCacheFramePackOneFrame
    with _part("ARCacheFramePackDecode"):
        from .framepack_decode import ARCacheFramePackDecode

        yield ARCacheFramePackDecode
    with _part("ARCacheFramePackDecodeVideo"):
        from .framepack_decode_video import ARCacheFramePackDecodeVideo

        yield ARCacheFramePackDecodeVideo


class OriCacheExtension(ComfyExtension):
    async def on_load(self) -> None:
        with _part("The timeline"):
            from .reporting.route import add_route

            add_route()
        with _part("Speed up"):
            from .prompts.routes import add_prompt_routes

            add_prompt_routes()
        with _part("Check"):
            from .comparing.check import add_check_route

            add_check_route()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return list(_nodes())


async def comfy_entrypoint() -> OriCacheExtension:
    return OriCacheExtension()
