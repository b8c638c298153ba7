from typing import Any

import comfy.samplers
from comfy_api.latest import io, ui

from .caching.settings import OriCacheSettings
from .reporting.comparison import compare, parse_taus
from .reporting.sheet import as_sheet, as_text, largest_tau
from .widgets import CATEGORY, forecast_inputs, seed_input


class OriCacheCompare(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="OriCacheCompare",
            display_name="OriCache Compare",
            category=CATEGORY,
            description="Samples one seed uncached and at a few values of τ, to show what each saves and costs.",
            search_aliases=["cache test", "find tau", "cache benchmark", "psnr", "side by side"],
            inputs=[
                io.Model.Input("model", tooltip="The model to test. Any cache already on it is left out."),
                io.Conditioning.Input("positive", tooltip="A prompt typical of your work."),
                io.Conditioning.Input("negative", tooltip="As for KSampler."),
                io.Latent.Input("latent_image", tooltip="As for KSampler, at the size you work at."),
                io.Vae.Input("vae", tooltip="Decodes each result, so that pixels are compared."),
                io.String.Input(
                    "taus",
                    display_name="τ values to try",
                    default="0.75, 1.5, 3, 6",
                    tooltip="Up to eight numbers, separated by commas or spaces. Each costs one run.",
                ),
                io.Float.Input(
                    "min_psnr",
                    display_name="least PSNR (higher is closer)",
                    default=25.0,
                    min=0.0,
                    max=100.0,
                    step=0.5,
                    tooltip="How close to the uncached picture a τ must stay to be chosen, in dB.",
                ),
                seed_input(),
                io.Int.Input("steps", default=28, min=1, max=10000, tooltip="As for KSampler."),
                io.Float.Input("cfg", default=1.0, min=0.0, max=100.0, step=0.1, tooltip="As for KSampler."),
                io.Combo.Input("sampler_name", options=comfy.samplers.KSampler.SAMPLERS, tooltip="As for KSampler."),
                io.Combo.Input("scheduler", options=comfy.samplers.KSampler.SCHEDULERS, tooltip="As for KSampler."),
                io.Float.Input("denoise", default=1.0, min=0.01, max=1.0, step=0.01, tooltip="Below 1 for img2img."),
                *forecast_inputs(),
            ],
            outputs=[
                io.Image.Output("sheet", tooltip="Each result with its figures and its difference from uncached."),
                io.Float.Output("tau", tooltip="The largest τ that was close enough, or 0. For OriCache Patch Model."),
                io.String.Output("text", tooltip="The sheet's figures."),
            ],
            is_output_node=True,
        )

    @classmethod
    def execute(
        cls, model: Any, vae: Any, latent_image: dict[str, Any], taus: str, min_psnr: float, **sampling: Any
    ) -> io.NodeOutput:
        settings = OriCacheSettings(**{name: sampling.pop(name) for name in ("cache_order", "alpha", "method")})
        trials, records = compare(model, vae, latent_image, parse_taus(taus), settings, **sampling)
        idle = [record.headline() for record in records if record.computed == len(record.steps)]
        notes = list(dict.fromkeys([*idle, *(note for record in records for note in record.notes)]))
        sheet, text = as_sheet(trials, min_psnr, notes), as_text(trials, min_psnr, notes)
        shown = ui.PreviewImage(sheet).as_dict() | {"text": [text]}
        return io.NodeOutput(sheet, largest_tau(trials, min_psnr), text, ui=shown)
