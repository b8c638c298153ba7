"""What the artist chose, checked once."""

import math
from dataclasses import dataclass

METHODS = ("tuned", "paper")
SCORES = ("combined", "magnitude", "orientation")
STORAGES = ("model device", "cpu")
FIRST_SECTIONS = ("cached", "computed")
WATCHED_TOKENS = ("history", "all", "noisy")
MAX_ORDER = 4
MAX_TAU = 20.0


def check_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not (math.isfinite(value) and low <= value <= high):
        allowed = f"from {low:g} to {high:g}" if math.isfinite(high) else f"of {low:g} or more"
        raise ValueError(f"{name} is {value:g}. Set it to a number {allowed}.")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Choose one of: {', '.join(choices)}.")


@dataclass(frozen=True, kw_only=True)
class CacheSettings:
    method: str = "tuned"
    cache_order: int = 1
    alpha: float = 0.5
    max_consecutive_skips: int = 0  # 0 is no cap
    cache_storage: str = "model device"

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_range("cache_order", self.cache_order, 0, MAX_ORDER)
        check_range("α (alpha)", self.alpha, 0, 1)
        check_range("max_consecutive_skips", self.max_consecutive_skips, 0)
        check_choice("cache_storage", self.cache_storage, STORAGES)

    @property
    def storage_device(self) -> str | None:
        """None leaves tensors where they are."""
        return "cpu" if self.cache_storage == "cpu" else None

    def may_skip_at(self, position: float) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class OriCacheSettings(CacheSettings):
    tau: float = 1.5
    score: str = "combined"
    start_percent: float = 0.0
    end_percent: float = 1.0
    calibrate: bool = False
    profile: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("τ (tau)", self.tau, 0)
        check_choice("score", self.score, SCORES)
        check_range("start_percent", self.start_percent, 0, 1)
        check_range("end_percent", self.end_percent, 0, 1)
        if self.start_percent > self.end_percent:
            raise ValueError(
                f"start_percent ({self.start_percent:g}) is after end_percent ({self.end_percent:g}). "
                "Lower start_percent or raise end_percent."
            )

    def may_skip_at(self, position: float) -> bool:
        return self.start_percent <= position <= self.end_percent


@dataclass(frozen=True, kw_only=True)
class ARCacheSettings(CacheSettings):
    delta: float = 0.10
    first_section: str = "cached"
    watched_tokens: str = "history"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("δ (delta)", self.delta, 0)
        check_choice("first_section", self.first_section, FIRST_SECTIONS)
        check_choice("watched_tokens", self.watched_tokens, WATCHED_TOKENS)

    @property
    def tau(self) -> float:
        """For `tuned`, so that δ saves about what the paper reports for it."""
        return 20 * self.delta**1.5
