"""Times a run, and estimates what skipping saved, with no wait for the device until the run has ended."""

from collections import defaultdict
from statistics import median
from time import perf_counter

import comfy.model_management

from .record import Record


class Stopwatch:
    """A lap ends when a step's work is queued, so it holds the start of that step and the end of the one before.

    Laps are therefore grouped by whether each of the two was computed. A section's first lap, which may load or
    compile the model, is left out.
    """

    def __init__(self, record: Record) -> None:
        self._record, self._began = record, perf_counter()
        self._laps: dict[tuple[bool, bool], list[float]] = defaultdict(list)
        self._first_lap = 0.0

    def lap(self) -> None:
        record, before = self._record, self._record.seconds
        record.seconds = perf_counter() - self._began
        self._first_lap = self._first_lap or record.seconds
        if len(pair := record.steps[-2:]) == 2 and pair[0].section == pair[1].section:
            self._laps[pair[0].computed, pair[1].computed].append(record.seconds - before)

    def stop(self, finished: bool) -> None:
        record = self._record
        if finished:
            comfy.model_management.synchronize()  # the last step's work is still queued on a GPU
            lap = {kinds: median(seconds) for kinds, seconds in self._laps.items()}
            record.seconds_saved = (len(record.steps) - record.computed) * _saved_by_a_skip(lap)
            record.seconds_loading = max(self._first_lap - max(lap.values(), default=self._first_lap), 0)
        record.seconds = perf_counter() - self._began


def _saved_by_a_skip(lap: dict[tuple[bool, bool], float]) -> float:
    one_of_each = lap.get((True, False), 0) + lap.get((False, True), 0)
    skipped = lap.get((False, False), max(one_of_each - lap.get((True, True), one_of_each), 0))
    return max(one_of_each - 2 * skipped, 0)
