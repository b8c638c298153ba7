"""A run's log with its settings and times, and how they are put in words and in JSON."""

import math
import time
import uuid
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from ..caching.log import Log, Step
from ..caching.reasons import Reason
from ..caching.settings import CacheSettings
from .presets import in_words, preset_of


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole >= 3600:
        return "{} h {} min".format(*divmod(round(seconds / 60), 60))
    if whole >= 100:
        return "{} min {} s".format(*divmod(whole, 60))
    return f"{whole} s" if whole >= 10 else f"{seconds:.{1 if seconds >= 1 else 2}f} s"


def savings(seconds: float, saved: float | None) -> str:
    estimate = f", and saved about {duration(saved)}" if saved and saved >= 0.005 else ""
    return f"Took {duration(seconds)}{estimate}."


def _finite(number: float | None) -> float | None:
    """JSON has no infinity and no NaN."""
    return number if number is not None and math.isfinite(number) else None


@dataclass
class Record(Log):
    cache: str
    model: str
    settings: CacheSettings
    expected: int  # evaluations, until the run shows otherwise
    sections: int = 1
    probe: str = "first block"
    status: str = "running"  # then "finished" or "stopped"
    profile: str | None = None  # what a calibrating run measured
    playback: list[tuple[int, str]] = field(default_factory=list)  # a video's sections as played, with their prompts
    seconds: float = field(default=0.0, compare=False)
    seconds_saved: float | None = field(default=None, compare=False)  # estimated once the run has finished
    seconds_loading: float = field(default=0.0, compare=False)  # the part of `seconds` that readied the model
    pieces: int = 1  # how many short runs a report has joined into this one
    sampler_steps: int = field(init=False)  # a step may take several evaluations
    started: float = field(default_factory=time.time, compare=False)

    # For the editor alone.
    id: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    previews: dict[int, bytes] = field(default_factory=dict, compare=False, repr=False)  # JPEG files
    stop_requested: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        self.sampler_steps = self.expected

    @property
    def computed(self) -> int:
        return sum(step.computed for step in self.steps)

    @property
    def counted(self) -> bool:
        """False where another cache acted, as only it knows how many steps ran."""
        return all(step.reason is not Reason.RIVAL for step in self.steps)

    @property
    def planned(self) -> int:
        """The evaluations that the run will have made if it finishes."""
        return max(self.expected, len(self.steps))

    @property
    def unit(self) -> str:
        return "model call" if max(self.expected, len(self.steps)) > self.sampler_steps else "step"

    def _why_none_skipped(self) -> str:
        """Any reason but those that every run has: it is what left nothing to skip."""
        if self.pieces > 1:
            return f"it was sampled as {self.pieces} separate runs, each too short to skip a step"
        usual = (Reason.WARM_UP, Reason.LAST, Reason.PLANNED)
        reasons = Counter(step.reason for step in self.steps if step.reason and step.reason not in usual)
        reason = max(reasons, key=reasons.__getitem__, default=Reason.FEW_STEPS)
        if reason is Reason.DUE:
            return "the score reached the threshold at every step; raise the threshold to skip"
        return reason.value

    def headline(self) -> str:
        took, done = savings(self.seconds, self.seconds_saved), len(self.steps)
        if self.status != "finished":
            place = f"{self.unit} {done}" + (f" of {self.planned}" if self.pieces == 1 else "")
            if self.status == "running":
                return f"{place.capitalize()}, after {duration(self.seconds)}." if done else "Starting."
            return f"Stopped {f'at {place}' if done else 'before its first step'}, after {duration(self.seconds)}."
        if not done:
            return f"{took} No steps seen, and nothing skipped: the sampler made no call that the cache could see."
        if not self.counted:
            return f"{took} Steps are not counted: {Reason.RIVAL.value}, and only it knows how many ran."
        count = f"{self.computed} of {done} {self.unit}s computed"
        if self.unit != "step":
            count += f", in a run of {self.sampler_steps} steps"
        if self.computed == done:
            count += f", and nothing skipped: {self._why_none_skipped()}"
        return f"{took} {count}."

    def summary(self) -> str:
        return " ".join([f"{self.cache} on {self.model} ({in_words(self.settings)}): {self.headline()}", *self.notes])

    def bar(self, step: Step) -> float | None:
        """What a timeline draws over the step: the score in thresholds, or the forecast's miss."""
        if self.settings.method == "paper":
            return _finite(step.accumulated / step.threshold) if step.threshold else None
        return _finite(step.miss)

    def _step_as_dict(self, step: Step) -> dict[str, Any]:
        return {
            "computed": step.computed,
            "reason": step.reason and step.reason.value,
            "section": step.section,
            **{name: _finite(getattr(step, name)) for name in ("sigma", "accumulated", "threshold", "miss")},
            "bar": self.bar(step),
        }

    def playback_rows(self) -> list[dict[str, Any]]:
        return [{"section": section, "prompt": prompt} for section, prompt in self.playback]

    def progress(self, first_step: int = 0) -> dict[str, Any]:
        """The part of `as_dict` that changes from step to step."""
        return {
            **{name: getattr(self, name) for name in ("status", "seconds", "seconds_saved")},
            "computed": self.computed if self.counted else None,
            "headline": self.headline(),
            "evaluations": len(self.steps),
            "expected": max(self.expected, len(self.steps)),
            "notes": list(self.notes),
            "steps": [self._step_as_dict(step) for step in self.steps[first_step:]],
        }

    def as_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("cache", "model", "probe", "sections", "profile", "started")},
            "playback": self.playback_rows(),
            "settings": asdict(self.settings),
            "setup": in_words(self.settings),
            "preset": preset_of(self.settings),
            **self.progress(),
        }
