"""Patches that tell the step by counting their calls. They are not called on skipped steps, and so fall behind."""

import itertools
from collections import deque
from collections.abc import Hashable
from typing import Any

from ..calls import AROUND_THE_NETWORK, ModelOptions
from .objects import is_foreign, short_name, walk


def _tallies(patch: Any) -> dict[Hashable, int | str]:
    """Every integer in the patch, and the length of every collection."""
    tallies: dict[Hashable, int | str] = {}
    for holder, name, value in walk(patch):
        if isinstance(value, itertools.count):
            tallies[id(value)] = repr(value)  # it shows its next number in no other way
        elif isinstance(value, list | set | dict | deque):
            tallies[id(value)] = len(value)
        elif type(value) is int:
            tallies[id(holder), name] = value
    return tallies


class Counters:
    def __init__(self, options: ModelOptions) -> None:
        transformer = options["transformer_options"]
        listed = [*transformer.get("patches", {}).values()]
        listed += [slots.values() for slots in transformer.get("patches_replace", {}).values()]
        listed += [
            wrappers for kind in AROUND_THE_NETWORK for wrappers in transformer["wrappers"].get(kind, {}).values()
        ]
        patches = [options.get("model_function_wrapper"), *itertools.chain(*listed)]
        self._patches = list({id(one): one for one in patches if callable(one) and is_foreign(one)}.values())
        self._seen: list[list[dict[Hashable, int | str]]] = []  # a first call may fill caches, so it takes two to tell
        self.note: str | None = None

    def after_computing(self) -> None:
        if len(self._seen) == 2:
            return
        self._seen.append([_tallies(patch) for patch in self._patches])
        for patch, before, after in zip(self._patches, self._seen[0], self._seen[-1], strict=True):
            if any(after.get(key, tally) != tally for key, tally in before.items()):
                self.note = (
                    f"A patch ({short_name(patch)}) counts its calls, and is not called on skipped steps. "
                    "If it times its effect that way, the effect runs late. Check shows the difference."
                )
