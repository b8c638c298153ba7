import json
from typing import Any

from comfy_api.latest import io, ui

from .reporting.report import as_chart, as_text, total
from .reporting.store import REPORT_NODE, Prompt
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
            inputs=[io.Latent.Input("samples", tooltip="Any latent. Every cached run that led to it is reported.")],
            outputs=[
                io.String.Output("text", tooltip="The record in words."),
                io.String.Output("json", tooltip="The whole record, step by step."),
                io.Image.Output("chart", tooltip="The timeline as a picture."),
            ],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, samples: Any) -> io.NodeOutput:
        runs = Prompt.running().runs_behind(cls.hidden.unique_id)
        records = [run.record for run in runs]
        text, chart = as_text(records), as_chart(records)
        measured = [run for run in runs if run.record.profile]
        data = json.dumps(
            {
                "runs": [record.as_dict() for record in records],
                "total": total(records),
                "profile": measured[-1].record.profile if measured else None,
                "profiles": {run.patch_node: run.record.profile for run in measured},
            }
        )
        return io.NodeOutput(text, data, chart, ui=ui.PreviewImage(chart).as_dict() | {"text": [text], "json": [data]})
