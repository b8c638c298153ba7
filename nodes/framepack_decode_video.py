from typing import Any

from comfy_api.latest import InputImpl, io

from .caching.settings import check_range
from .framepack.frames.decoding import MODE_KEY, TILE_SIZE, Decoding
from .framepack.frames.writing import write_videos
from .framepack.sections import FORWARD
from .framepack_decode import decoding_inputs
from .widgets import FRAMEPACK_CATEGORY

CRF, BEST_CRF, WORST_CRF = 17, 1, 51  # 0 is lossless, in a profile that browsers cannot play


class ARCacheFramePackDecodeVideo(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackDecodeVideo",
            display_name="ARCache FramePack Decode Video",
            category=FRAMEPACK_CATEGORY,
            description="Decodes straight to a video file, so that a long video takes no more memory than a short one.",
            search_aliases=["decode long video", "framepack create video", "framepack mp4"],
            inputs=[
                *decoding_inputs(),
                io.Audio.Input(
                    "audio", optional=True, tooltip="Plays from the start, such as a continued clip's sound."
                ),
                io.Int.Input(
                    "crf",
                    default=CRF,
                    min=BEST_CRF,
                    max=WORST_CRF,
                    optional=True,
                    advanced=True,
                    tooltip="H.264 compression. Lower values give a better picture and a larger file.",
                ),
            ],
            outputs=[io.Video.Output(tooltip="For Save Video. A batch gives one video each.", is_output_list=True)],
        )

    @classmethod
    def execute(
        cls,
        samples: dict[str, Any],
        vae: Any,
        tile_size: int = TILE_SIZE,
        audio: dict[str, Any] | None = None,
        crf: int = CRF,
    ) -> io.NodeOutput:
        check_range("crf", crf, BEST_CRF, WORST_CRF)
        decoding = Decoding(vae, samples["samples"], samples.get(MODE_KEY, FORWARD), tile_size)
        paths = write_videos(decoding, audio, crf)
        return io.NodeOutput([InputImpl.VideoFromFile(str(path)) for path in paths])
