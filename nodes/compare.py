from dataclasses import fields
from typing import Any

from comfy.samplers import KSampler
from comfy_api.latest import io, ui

from .caching.settings import OriCacheSettings
from .comparing.comparison import MIN_PSNR, TAUS, compare, parse_taus
from .comparing.sampling import Job
from .reporting.guard import harmless
from .reporting.prompt import COMPARE_NODE, running_digest
from .reporting.store import show
from .widgets import CATEGORY, advanced_inputs, forecast_inputs, optional, profile_input, seed_input, with_defaults


class OriCacheCompare(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=COMPARE_NODE,
            display_name="OriCache Compare",
            category=CATEGORY,
            description="Samples one seed as the original and at a few values of τ, to show what each saves and costs.",
            search_aliases=["cache test", "find tau", "cache benchmark", "psnr", "side by side"],
            inputs=optional(
                [
                    io.Model.Input("model", tooltip="The model to test, without any OriCache, EasyCache or LazyCache."),
                    io.Conditioning.Input("positive", tooltip="A prompt typical of your work."),
                    io.Conditioning.Input("negative", tooltip="As for KSampler."),
                    io.Latent.Input("latent_image", tooltip="Always needed. Use the size you work at."),
                    io.Vae.Input("vae", tooltip="Decodes each result. Needed for pictures and videos."),
                    io.String.Input(
                        "taus",
                        display_name=TAUS,
                        default="0.75, 1.5, 3, 6",
                        tooltip="Up to eight numbers, separated by commas or spaces. Each costs two short runs.",
                    ),
                    io.Float.Input(
                        "min_psnr",
                        display_name=f"{MIN_PSNR} (higher is closer)",
                        default=25.0,
                        min=0.0,
                        max=100.0,
                        step=0.5,
                        tooltip="How close to the original a τ must stay to be chosen, in dB.",
                    ),
                    seed_input(io.ControlAfterGenerate.fixed),
                    io.Int.Input("steps", default=28, min=1, max=10000, tooltip="As for KSampler."),
                    io.Float.Input("cfg", default=1.0, min=0.0, max=100.0, step=0.1, tooltip="As for KSampler."),
                    io.Combo.Input(
                        "sampler_name", options=KSampler.SAMPLERS, default="euler", tooltip="As for KSampler."
                    ),
                    io.Combo.Input(
                        "scheduler", options=KSampler.SCHEDULERS, default="simple", tooltip="As for KSampler."
                    ),
                    io.Float.Input(
                        "denoise", default=1.0, min=0.01, max=1.0, step=0.01, tooltip="Below 1 for img2img."
                    ),
                    *forecast_inputs(),
                    io.Guider.Input("guider", tooltip="Replaces model, positive, negative and cfg."),
                    io.Sampler.Input("sampler", tooltip="Replaces sampler_name."),
                    io.Sigmas.Input("sigmas", tooltip="Replaces steps, scheduler and denoise."),
                    io.Vae.Input("audio_vae", tooltip="Decodes the sound. Without it, audio latents are compared."),
                    *advanced_inputs(),
                    profile_input(),
                ]
            ),
            outputs=[
                io.Image.Output("sheet", tooltip="Each τ beside the original and just fewer steps."),
                io.Float.Output(
                    "tau",
                    tooltip="The largest τ that was close enough and beat fewer steps, or 0. For OriCache Patch Model.",
                ),
                io.String.Output("text", tooltip="The sheet's figures."),
            ],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, **given: Any) -> io.NodeOutput:
        inputs = with_defaults(cls, given)
        taus, min_psnr = inputs.pop("taus"), inputs.pop("min_psnr")
        chosen = {field.name: inputs.pop(field.name) for field in fields(OriCacheSettings) if field.name in inputs}
        key = None
        with harmless("tell whether this comparison was made before"):
            key = running_digest(ignored="min_psnr")
        sheet, tau = compare(Job(**inputs), parse_taus(taus), OriCacheSettings(**chosen), min_psnr, key)
        image, text = sheet.image(), sheet.text()
        show(output := ui.PreviewImage(image).as_dict() | {"text": [text]})
        return io.NodeOutput(image, tau, text, ui=output)
