"""What a node asks of sampling."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..caching.log import Log
from ..caching.paper.residual import ResidualMethod
from ..caching.reasons import Reason
from ..caching.settings import ARCacheSettings, OriCacheSettings
from ..caching.trajectory import Trajectory
from ..caching.tuned.profile import Profile
from ..reporting.record import Record
from .profiles import Calibration

Recording = tuple[Record, Callable[[], None]]  # with a function to call after each step


@dataclass(frozen=True)
class Request:
    settings: OriCacheSettings | ARCacheSettings
    paper: Callable[[Trajectory, Log], ResidualMethod]  # makes the node's published method
    recording: Callable[[int], AbstractContextManager[Recording]]  # surrounds a run of this many steps
    profile: Profile | None = None
    calibration: Calibration | None = None

    # For FramePack.
    section: int = 0
    forced: Reason | None = None  # why every step is computed, though still cached
    open_share: float = 1.0  # see `Stream`
    own_schedule: bool = False  # the sigmas are no part of a longer one of ComfyUI's
