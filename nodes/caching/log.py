"""What the engine writes down as a run goes. Plain data: no tensors."""

from dataclasses import dataclass, field

from .reasons import Reason


@dataclass
class Step:
    sigma: float
    reason: Reason | None  # None when skipped
    accumulated: float = 0.0
    threshold: float = 0.0
    section: int = 0
    miss: float | None = None  # in `tuned`: the forecast's error at this computed step, over that of plain reuse

    @property
    def computed(self) -> bool:
        return self.reason is not None


@dataclass(kw_only=True)
class Log:
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
