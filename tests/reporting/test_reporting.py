"""A run's measured time, its words, and its chart."""

import json

import pytest
from miniatures import kit, untrained
from oricache.nodes.caching.log import Step
from oricache.nodes.caching.reasons import Reason
from oricache.nodes.caching.settings import ARCacheSettings, OriCacheSettings
from oricache.nodes.reporting import names, report, stopwatch
from oricache.nodes.reporting.record import Record, duration


@pytest.mark.parametrize("queued", [0, 0.5, 0.95], ids=["cpu", "busy gpu", "idle launches"])
@pytest.mark.parametrize("pattern", ["CCCC-C--C---C-----C", "CCC-C-C-C-C", "C-C-C", "CCCC"])
def test_the_saving_holds_however_far_the_device_lags_and_ignores_loading(monkeypatch, pattern, queued):
    """`queued` is the share of a computed step's 2 s that is still to do when the step returns."""
    now, pending, skipped = 0.0, 30.0, 0.01
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: now)

    def wait_for_the_device():
        nonlocal now
        now += pending

    record = Record("OriCache", "FLUX", OriCacheSettings(), len(pattern))
    watch = stopwatch.Stopwatch(record)
    for kind in pattern:
        now += pending + (2 * (1 - queued) if kind == "C" else skipped)
        pending = 2 * queued * (kind == "C")
        record.steps.append(Step(1.0, Reason.PLANNED if kind == "C" else None))
        watch.lap()
    monkeypatch.setattr(stopwatch.comfy.model_management, "synchronize", wait_for_the_device)
    watch.stop(finished=True)
    assert record.seconds == pytest.approx(30 + 2 * pattern.count("C") + skipped * pattern.count("-"))
    assert record.seconds_loading == pytest.approx(30, abs=2)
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
    assert record.headline() == "21 s, about 24 s saved (1 of 2 steps computed)"
    assert record.setup() == "τ 1.5, tuned, cache order 2, with a profile"
    text = report.as_text([record, record])
    assert text.startswith("Total of 2 runs: 42 s, about 48 s saved (2 of 4 steps computed).")
    assert "measured" not in text + json.dumps(record.progress())


def test_a_chart_is_in_playback_order_with_room_for_restored_sections():
    record = Record("ARCache", "FramePack", ARCacheSettings(), 2, 2, status="finished", playback=[(1, "a"), (0, "b")])
    assert report.as_chart([record]).shape[2] == report.WIDTH
    record.steps = [Step(1.0, Reason.WARM_UP, section=1)]
    inverted, record.playback = report.as_chart([record]), []
    columns = [chart[0, :, 400] for chart in (inverted, report.as_chart([record]))]
    first_blue = [(column[:, 2] - column[:, 0] > 0.5).nonzero()[0] for column in columns]
    assert first_blue[0] < first_blue[1]


def finished(*reasons):
    steps = [Step(1.0, reason) for reason in reasons]
    return Record("OriCache", "FLUX", OriCacheSettings(), len(steps), status="finished", steps=steps, seconds=2.0)


def test_no_count_is_given_where_another_cache_acted():
    records = [finished(Reason.WARM_UP, *[Reason.RIVAL] * 27), finished(Reason.WARM_UP, None, Reason.LAST)]
    total, rival, _ = report.as_text(records).split("\n\n")
    assert total == "Total of 2 runs: 4.0 s." and " of 28" not in rival and "Left to the other cache: 2-28" in rival
    assert report.total(records)["computed"] is None and records[0].as_dict()["computed"] is None
    assert report.as_chart(records[:1]).shape[2] == report.WIDTH


def test_a_constraint_that_left_nothing_to_skip_is_named():
    record = finished(Reason.WARM_UP, *[Reason.PLANNED] * 6, *[Reason.OUTSIDE_RANGE] * 3, Reason.LAST)
    assert record.headline().endswith(f"nothing skipped: {Reason.OUTSIDE_RANGE.value}")


def test_a_run_for_each_step_is_reported_in_one_line(trained, records):
    model = kit.cached(trained("flux"))
    for _ in range(37):
        kit.sample(model, 1, size=(4, 4))
    (line,) = report.as_text(records).splitlines()
    assert "(37 of 37 steps computed), nothing skipped: it was sampled as 37 separate runs" in line
    assert report.as_chart(records).shape[1] < 300


def test_a_model_has_the_name_that_artists_know():
    assert names.model_name(untrained.build("Z-Image").model) == "Z-Image"
