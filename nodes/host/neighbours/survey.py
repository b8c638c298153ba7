"""What is found beside the cache in one call of a guider."""

from collections.abc import Iterator
from contextlib import contextmanager

from comfy.patcher_extension import WrappersMP

from ..calls import Guider, Wrap
from . import widgets
from .caches import Rivals
from .counters import Counters
from .windows import Windows, names_a_moving_schedule


class Neighbours:
    def __init__(self, guider: Guider) -> None:
        options = self._options = guider.model_options
        self.widgets = [*widgets.in_graph(), *widgets.in_objects(guider.conds), *widgets.in_objects(options)]
        self.rivals = Rivals(guider.model_patcher, options, self.widgets)
        self.counters = Counters(options)
        around_passes = options["transformer_options"]["wrappers"].get(WrappersMP.CALC_COND_BATCH, {})
        self.may_cut_windows = "context_handler" in options or any(around_passes.values())
        self.windows = Windows(self.may_cut_windows and names_a_moving_schedule(options))

    @contextmanager
    def watching(self, wrap: Wrap) -> Iterator[None]:
        """Nothing is added to a model that no other pack has touched."""
        with self.rivals.watching(self._options, wrap):
            if self.may_cut_windows:
                wrap(WrappersMP.CALC_COND_BATCH, self.windows.note_window)
            yield
