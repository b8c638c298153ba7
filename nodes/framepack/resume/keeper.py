"""One run's use of the store: a section is read or written only under the weights that really make it."""

import dataclasses
import uuid
from collections.abc import Callable
from typing import Any

from . import store
from .digest import Opaque, digest
from .identity import model_digest


class Keeper:
    """`model` is the run's own clone. When nothing can be stored, every key is None and `note` is told why."""

    def __init__(self, model: Any, settings: Any, note: Callable[[str], None], enabled: bool = True) -> None:
        self._model, self._settings, self._note = model, dataclasses.asdict(settings), note
        self._identity = self._identify() if enabled else None
        if self._identity and model.patches:
            # A LoRA stays in its file, which may have been overwritten since ComfyUI merged it into the weights.
            # ComfyUI merges again whenever this id changes, so it is made to follow the patches' bytes.
            model.patches_uuid = uuid.UUID(self._identity[:32])

    def _identify(self) -> str | None:
        if not self._model.model.checkpoint.unchanged():
            self._note("This video cannot be resumed: the model's file has changed since it was loaded.")
            return None
        try:
            return model_digest(self._model)
        except Opaque as patch:
            self._note(
                f"This video cannot be resumed: a patch on the model ({patch}) could change unnoticed. "
                "Remove its node to have sections stored."
            )
            return None

    def key(self, *inputs: Any) -> str | None:
        """For the section that these inputs make."""
        return self._identity and digest(self._identity, self._settings, inputs)

    def read(self, key: str | None) -> store.Finished | None:
        return store.read(key) if key else None

    def write(self, key: str | None, finished: store.Finished) -> None:
        if key and self._still_the_same_model():
            try:
                store.write(key, finished)
            except OSError as error:
                self._note(f"Sections could not be stored for resuming ({error.strerror}). Check {store.folder()}.")

    def _still_the_same_model(self) -> bool:
        now = self._identify()
        if now != self._identity:
            if now:
                self._note("This video cannot be resumed: a LoRA's file or another patch changed during the run.")
            self._identity = None
            self._model.model.current_weight_patches_uuid = uuid.uuid4()  # what is merged now is not known
        return self._identity is not None
