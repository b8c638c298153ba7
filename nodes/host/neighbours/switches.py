"""The noise levels at which something in the graph starts or ends, so that the plan can compute both sides."""

from collections.abc import Iterable

from ...caching.trajectory import Trajectory
from ..schedule import ModelSampling
from .widgets import Widget

_EDGES = {"start", "end", "begin", "stop"}
_PERCENTS = {"percent", "pct", "at"}


def _sigma(widget: Widget, sampling: ModelSampling, trajectory: Trajectory) -> float | None:
    """By the words of its name: start_percent, end_at, sigma_start, start_step, timestep_percent_range, or just end."""
    words, value = set(widget.name.lower().split("_")), widget.value
    if not (words & _EDGES or {"percent", "range"} <= words):
        return None
    if "sigma" in words:
        return value
    if words & {"step", "steps"}:
        return trajectory.sigmas[int(value)] if 0 < value < trajectory.steps else None
    if (words & _PERCENTS or words <= _EDGES) and 0 < value < 1:
        return float(sampling.percent_to_sigma(value))
    return None


def switches_of(widgets: Iterable[Widget], sampling: ModelSampling, trajectory: Trajectory) -> list[float]:
    return sorted({sigma for widget in set(widgets) if (sigma := _sigma(widget, sampling, trajectory))})
