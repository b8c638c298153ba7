import logging
from typing import Any

from comfy_api.latest import io

from .caching.log import Log
from .caching.settings import OriCacheSettings
from .host.patch import patch_model
from .host.pipes import models_in, with_models
from .reporting.guard import harmless
from .reporting.prompt import PIPE_NODE
from .reporting.store import show
from .widgets import CATEGORY, patch_inputs

NO_MODEL = (
    "OriCache found no model in this pipe, and passed it on unchanged. "
    "Put a Patch Model before the node that makes the pipe."
)


class OriCachePatchPipe(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        same = io.MatchType.Template("pipe")
        return io.Schema(
            node_id=PIPE_NODE,
            display_name="Pipe cache (OriCache Patch Pipe)",
            category=CATEGORY,
            description="Speeds up sampling with the models inside any node pack's pipe.",
            search_aliases=["cache pipe", "basic pipe cache", "speed up pipe", "context cache", "tuple cache"],
            inputs=[
                io.MatchType.Input("pipe", same, tooltip="Any pack's pipe, tuple or context that holds a model."),
                *patch_inputs(),
            ],
            outputs=[io.MatchType.Output(same, display_name="pipe", tooltip="A copy whose models have the cache.")],
            hidden=[io.Hidden.unique_id],
            not_idempotent=True,  # as for Patch Model
        )

    @classmethod
    def execute(cls, pipe: Any, **widgets: Any) -> io.NodeOutput:
        settings, node_id = OriCacheSettings(**widgets), getattr(cls.hidden, "unique_id", None)
        models, log = [], Log()
        with harmless("look into this pipe", log):
            models = models_in(pipe)
            if not models:
                logging.warning(NO_MODEL)
                log.note(NO_MODEL)
        patched = {id(model): patch_model(model, settings, node_id) for model in models}  # a bad setting is an error
        with harmless("copy this pipe", log):
            pipe = with_models(pipe, lambda model: patched.get(id(model), model)) if models else pipe
        show({"text": log.notes})
        return io.NodeOutput(pipe, ui={"text": log.notes} if log.notes else None)
