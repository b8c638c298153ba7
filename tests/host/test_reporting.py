"""A run's measured time, its words, and its chart."""

import json

import pytest
from oricache.nodes.caching.reasons import Reason
from oricache.nodes.caching.record import Record, Step, duration
from oricache.nodes.caching.settings import ARCacheSettings, OriCacheSettings
from oricache.nodes.reporting import report, stopwatch


@pytest.mark.parametrize("queued", [0, 0.5, 0.95], ids=["cpu", "busy gpu", "idle launches"])
@pytest.mark.parametrize("pattern", ["CCCC-C--C---C-----C", "CCC-C-C-C-C", "C-C-C", "CCCC"])
def test_the_saving_holds_however_far_the_device_lags_and_ignores_loading(monkeypatch, pattern, queued):
    """`queued` is the share of a computed step's 2 s that is still to do when the step returns."""
    now, pending, skipped = 0.0, 30.0, 0.01
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: now)
    record = Record("OriCache", "FLUX", OriCacheSettings(), len(pattern))
    watch = stopwatch.Stopwatch(record)
    for kind in pattern:
        now += pending + (2 * (1 - queued) if kind == "C" else skipped)
        pending = 2 * queued * (kind == "C")
        record.steps.append(Step(1.0, Reason.PLANNED if kind == "C" else None))
        watch.lap()
    watch.stop(finished=True)
    assert record.seconds == now
    assert record.seconds_saved == pytest.approx((2 - skipped) * pattern.count("-"), rel=0.02)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.234, "0.23 s"), (3.21, "3.2 s"), (21.4, "21 s"), (119.7, "2 min 0 s"), (7190, "2 h 0 min")]
)
def test_durations_read_naturally(seconds, text):
    assert duration(seconds) == text


def test_a_profile_stays_out_of_the_words_and_the_step_messages():
    record = Record("OriCache", "FLUX", OriCacheSettings(cache_order=2), 2, status="finished", profile="measured")
    object.__setattr__(record.settings, "profile", "measured")
    record.steps, record.seconds, record.seconds_saved = [Step(1.0, Reason.WARM_UP), Step(0.5, None)], 21.2, 24.0
    assert record.headline() == "21 s, about 24 s saved (1 of 2 computed)"
    assert record.setup() == "τ 1.5, tuned, cache order 2, with a profile"
    text = report.as_text([record, record])
    assert text.startswith("Total of 2 runs: 42 s, about 48 s saved (2 of 4 computed).")
    assert "measured" not in text + json.dumps(record.progress())


def test_a_chart_is_in_playback_order_with_room_for_restored_sections():
    record = Record("ARCache", "FramePack", ARCacheSettings(), 2, 2, status="finished", playback=[(1, "a"), (0, "b")])
    assert report.as_chart([record]).shape[2] == report.WIDTH
    record.steps = [Step(1.0, Reason.WARM_UP, section=1)]
    inverted, record.playback = report.as_chart([record]), []
    columns = [chart[0, :, 400] for chart in (inverted, report.as_chart([record]))]
    first_blue = [(column[:, 2] - column[:, 0] > 0.5).nonzero()[0] for column in columns]
    assert first_blue[0] < first_blue[1]
