"""A run's log with its settings and times, and how they are put in words and in JSON."""

import math
import uuid
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ..caching.log import Log, Step
from ..caching.reasons import Reason
from ..caching.settings import CacheSettings

_SYMBOLS = {"tau": "τ", "delta": "δ", "alpha": "α", "cache_order": "cache order"}  # as the widgets show them


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole >= 3600:
        return "{} h {} min".format(*divmod(round(seconds / 60), 60))
    if whole >= 100:
        return "{} min {} s".format(*divmod(whole, 60))
    return f"{whole} s" if whole >= 10 else f"{seconds:.{1 if seconds >= 1 else 2}f} s"


def savings(seconds: float, saved: float | None, count: str) -> str:
    estimate = f", about {duration(saved)} saved" if saved and saved >= 0.005 else ""
    return f"{duration(seconds)}{estimate}" + (f" ({count})" if count else "")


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
    def unit(self) -> str:
        return "model calls" if max(self.expected, len(self.steps)) > self.sampler_steps else "steps"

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

    def count(self) -> str:
        if not self.counted:
            return ""
        of_steps = "" if self.unit == "steps" else f", in a run of {self.sampler_steps} steps"
        return f"{self.computed} of {len(self.steps)} {self.unit} computed{of_steps}"

    def headline(self) -> str:
        saved = savings(self.seconds, self.seconds_saved, self.count())
        if self.status != "finished":
            return f"{saved} so far" if self.status == "running" else f"{saved}, then stopped"
        if not self.steps:
            return "nothing skipped: the sampler made no model evaluation that the cache could see"
        if not self.counted:
            return f"{saved}: {Reason.RIVAL.value}, and only it knows how many steps ran"
        if self.computed == len(self.steps):
            return f"{saved}, nothing skipped: {self._why_none_skipped()}"
        return saved

    def setup(self, whole: bool = False) -> str:
        """The threshold and the method, then the settings that are not at their defaults, or all of them."""
        words: list[str] = []
        for one in fields(self.settings):
            value, name = getattr(self.settings, one.name), _SYMBOLS.get(one.name, one.name)
            text = f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
            if one.name in ("tau", "delta"):
                words.insert(0, text)
            elif one.name == "method":
                words.append(value)
            elif one.name in ("calibrate", "profile"):
                words += ["calibrating" if one.name == "calibrate" else "with a profile"] * bool(value)
            elif whole or value != one.default:
                words.append(text)
        return ", ".join(words)

    def summary(self) -> str:
        return " ".join([f"{self.cache} on {self.model} ({self.setup()}): {self.headline()}.", *self.notes])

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
            **{name: getattr(self, name) for name in ("cache", "model", "probe", "sections", "profile")},
            "playback": self.playback_rows(),
            "settings": asdict(self.settings),
            "setup": self.setup(),
            **self.progress(),
        }
