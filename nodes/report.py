from typing import Any

import torch
from comfy_api.latest import io, ui

from .caching.log import Log
from .reporting.guard import harmless
from .reporting.prompt import REPORT_NODE, executing
from .reporting.report import as_chart, as_json, as_text
from .reporting.results import latest
from .reporting.store import show
from .widgets import CATEGORY


class OriCacheReport(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=REPORT_NODE,
            display_name="OriCache Report",
            category=CATEGORY,
            description="Tells the time that the cache saved on a latent, and which steps were skipped.",
            search_aliases=["cache report", "cache stats", "skipped steps", "arcache report"],
            inputs=[io.Latent.Input("samples", tooltip="Any latent. Every sped-up run that led to it is reported.")],
            outputs=[
                io.String.Output("text", tooltip="The record in words."),
                io.String.Output("json", tooltip="The whole record, step by step."),
                io.Image.Output("chart", tooltip="The timeline as a picture."),
            ],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, samples: Any) -> io.NodeOutput:
        text, data, chart, preview, log = "", as_json([]), torch.ones(1, 8, 8, 3), {}, Log()
        with harmless("make the report", log):  # an output that fails would keep the others from being saved
            nodes = executing()
            runs = latest().behind(nodes[0]) if nodes else []
            records = [run.record for run in runs]
            data = as_json(runs)
            text = as_text(records)
            chart = as_chart(records)
            preview = ui.PreviewImage(chart).as_dict()
        text = "\n\n".join(filter(None, [text, *log.notes]))
        show({})
        return io.NodeOutput(text, data, chart, ui=preview | {"text": [text], "json": [data]})
