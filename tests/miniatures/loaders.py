"""Loader nodes for what the stock loaders cannot read at miniature size."""

from fractions import Fraction

import torch
from comfy_api.latest import ComfyExtension, InputImpl, Types, io

from . import drawing, encoders, untrained


def _clip():
    """1.2 seconds at 24 frames a second, which FramePack takes as 37 frames."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        frames = drawing.clips(drawing.random_words(1), 29, 64)[0]
    return InputImpl.VideoFromComponents(Types.VideoComponents(frames.movedim(1, -1), Fraction(24)))


def _loader(name, output, load, choices=None):
    class Loader(io.ComfyNode):
        @classmethod
        def define_schema(cls):
            inputs = [io.Combo.Input("kind", options=choices)] if choices else []
            return io.Schema(node_id=name, category="miniatures", inputs=inputs, outputs=[output.Output()])

        @classmethod
        def execute(cls, **inputs):
            return io.NodeOutput(load(*inputs.values()))

    return Loader


class Miniatures(ComfyExtension):
    async def get_node_list(self):
        return [
            _loader("MiniatureVAE", io.Vae, encoders.VAE, ["Flux", "SD3", "HunyuanVideo", "Wan21"]),
            _loader("MiniatureH3VideoDecoder", io.Vae, encoders.H3VideoDecoder),
            _loader("MiniatureH3AudioDecoder", io.Vae, encoders.H3AudioDecoder),
            _loader("MiniatureTextEncoder", io.Clip, encoders.TextEncoder),
            _loader("MiniatureImageEncoder", io.ClipVision, encoders.ImageEncoder),
            _loader("MiniatureClip", io.Video, _clip),
            _loader("MiniatureUntrainedModel", io.Model, untrained.build, list(untrained.SPECS)),
        ]
