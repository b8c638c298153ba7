import json
from typing import Any

from comfy_api.latest import io, ui

from .reporting.report import as_chart, as_text
from .reporting.store import records_feeding
from .widgets import CATEGORY


class OriCacheReport(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="OriCacheReport",
            display_name="OriCache Report",
            category=CATEGORY,
            description="Tells which steps a sampler computed and skipped, and why.",
            search_aliases=["cache report", "cache stats", "skipped steps", "arcache report"],
            inputs=[io.Latent.Input("samples", tooltip="Straight from the sampler to report on.")],
            outputs=[
                io.String.Output("text", tooltip="The record in words."),
                io.String.Output("json", tooltip="The whole record, step by step."),
                io.Image.Output("chart", tooltip="The steps, and the accumulated score against the threshold."),
            ],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, samples: Any) -> io.NodeOutput:
        records = records_feeding(cls.hidden.unique_id, "samples")
        text, chart = as_text(records), as_chart(records)
        data = json.dumps({"runs": [record.as_dict() for record in records]})
        return io.NodeOutput(text, data, chart, ui=ui.PreviewImage(chart).as_dict() | {"text": [text], "json": [data]})
