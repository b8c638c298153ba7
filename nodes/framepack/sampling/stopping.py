"""What "Stop and keep" means beyond the sampler on which it was pressed."""

from collections import Counter

from comfy_execution.utils import get_executing_context

from ...caching.settings import ARCacheSettings
from ...reporting.guard import harmless
from ...reporting.prompt import executing
from ...reporting.results import latest
from ...reporting.store import reporting
from .record import VideoRecord

_stops: Counter[str] = Counter()  # by node


def stops() -> str:
    """A sampler's fingerprint: ComfyUI must not serve a shortened video from its cache as the whole one."""
    context = get_executing_context()
    return f"{context.node_id}: {_stops[context.node_id]}" if context else ""


def count_stop() -> None:
    if context := get_executing_context():
        _stops[context.node_id] += 1


def follows_a_stop(settings: ARCacheSettings) -> bool:
    """Whether a sampler that feeds this one was stopped in this prompt. If so, this one reports an empty run."""
    stopped = False
    with harmless("tell whether an earlier sampler was stopped"):
        if nodes := executing():
            results = latest()
            own = [run for run in results.behind(nodes[0]) if run.prompt_id == results.prompt.id]
            stopped = any(run.record.stop_requested for run in own)
    if not stopped:
        return False
    count_stop()
    record = VideoRecord("ARCache", "FramePack", settings, expected=0, probe="none")
    with reporting(record):
        record.note("An earlier sampler was stopped, so this one passed on what it was given. Run again for the rest.")
    return True
