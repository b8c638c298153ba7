"""A video's record. Its steps, counts and time are this run's own: a restored section has none."""

from dataclasses import dataclass, field
from typing import Any

from ...caching.record import Record


@dataclass
class VideoRecord(Record):
    restored: list[int] = field(default_factory=list)  # as `Step.section`

    def headline(self) -> str:
        if not self.restored:
            return super().headline()
        restored = f"{len(self.restored)} of {self.sections} sections restored from an earlier run"
        return f"{restored}; the rest: {super().headline()}" if self.steps else f"{restored}, nothing sampled"

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"restored": list(self.restored)}
