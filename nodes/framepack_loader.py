from comfy_api.latest import io

from .framepack.model.checkpoint import WEIGHT_DTYPES, load
from .framepack.model.files import files_of, locate, model_names, stamps
from .widgets import FRAMEPACK_CATEGORY


class ARCacheFramePackLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackLoader",
            display_name="ARCache FramePack Loader",
            category=FRAMEPACK_CATEGORY,
            description="Loads FramePack or FramePack-F1 as an ordinary MODEL.",
            search_aliases=["load framepack", "framepack f1", "long video model"],
            inputs=[
                io.Combo.Input(
                    "model_name",
                    options=model_names(),
                    tooltip="A file in models/diffusion_models, or a folder of shards there or in models/diffusers.",
                ),
                io.Combo.Input(
                    "weight_dtype",
                    options=list(WEIGHT_DTYPES),
                    default="default",
                    optional=True,
                    advanced=True,
                    tooltip="fp8 halves the memory that a bf16 file takes, at some cost in quality.",
                ),
            ],
            outputs=[io.Model.Output(tooltip="For ARCache FramePack Sampler, directly or through LoRA loaders.")],
        )

    @classmethod
    def fingerprint_inputs(cls, model_name: str | None = None, **_: str) -> str:
        """The weights stay in the file, so a file that has changed is loaded again. A wired name is not known yet."""
        return str(stamps(files_of(locate(model_name)))) if model_name else ""

    @classmethod
    def execute(cls, model_name: str, weight_dtype: str = "default") -> io.NodeOutput:
        return io.NodeOutput(load(locate(model_name), weight_dtype))
