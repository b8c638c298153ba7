from comfy_api.latest import io, ui

from .comparing.results import Result, compare_results
from .reporting.store import show
from .widgets import CATEGORY


class OriCacheCompareResults(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        kinds = [io.Image, io.Video, io.Audio]
        return io.Schema(
            node_id="OriCacheCompareResults",
            display_name="OriCache Compare Results",
            category=CATEGORY,
            description="Shows how far apart two finished pictures, videos or sounds are, and where.",
            search_aliases=["compare images", "compare videos", "compare audio", "difference", "psnr", "ssim"],
            inputs=[
                io.MultiType.Input("reference", kinds, tooltip="Pictures, a video or audio, made without the cache."),
                io.MultiType.Input("result", kinds, tooltip="The same, made with the cache."),
            ],
            outputs=[
                io.Image.Output("sheet", tooltip="Both side by side, with the figures and the difference."),
                io.String.Output("text", tooltip="The sheet's figures."),
            ],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, reference: Result, result: Result) -> io.NodeOutput:
        sheet = compare_results(reference, result)
        image, text = sheet.image(), sheet.text()
        show(output := ui.PreviewImage(image).as_dict() | {"text": [text]})
        return io.NodeOutput(image, text, ui=output)
