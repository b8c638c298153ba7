"""A run's measured time, its words, and its chart."""

import json

import pytest
from miniatures import kit, untrained
from oricache.nodes.caching.log import Step
from oricache.nodes.caching.reasons import Reason
from oricache.nodes.caching.settings import ARCacheSettings, OriCacheSettings
from oricache.nodes.reporting import names, presets, report, stopwatch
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
    assert record.headline() == "Took 21 s, and saved about 24 s. 1 of 2 steps computed."
    assert record.as_dict()["setup"] == "τ 1.5, cache order 2, with a profile"
    text = report.as_text([record, record])
    assert text.startswith("Total of 2 runs: Took 42 s, and saved about 48 s. 2 of 4 steps computed.")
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
    assert (
        total == "Total of 2 runs: Took 4.0 s." and " of 28" not in rival and "Left to the other cache: 2-28" in rival
    )
    assert report.total(records)["computed"] is None and records[0].as_dict()["computed"] is None
    assert report.as_chart(records[:1]).shape[2] == report.WIDTH


def test_a_constraint_that_left_nothing_to_skip_is_named():
    record = finished(Reason.WARM_UP, *[Reason.PLANNED] * 6, *[Reason.OUTSIDE_RANGE] * 3, Reason.LAST)
    assert record.headline().endswith(f"nothing skipped: {Reason.OUTSIDE_RANGE.value}.")


@pytest.mark.parametrize(
    ("status", "done", "expected", "headline"),
    [
        ("running", 0, 40, "Starting."),
        ("running", 31, 40, "Step 31 of 40, after 2.0 s."),
        ("running", 31, 79, "Model call 31 of 79, after 2.0 s."),
        ("stopped", 0, 40, "Stopped before its first step, after 2.0 s."),
        ("stopped", 1, 40, "Stopped at step 1 of 40, after 2.0 s."),
    ],
)
def test_an_unfinished_run_is_counted_against_its_whole_length(status, done, expected, headline):
    record = Record("OriCache", "FLUX", OriCacheSettings(), 40, status=status, seconds=2.0)
    record.expected, record.steps = expected, [Step(1.0, Reason.WARM_UP)] * done
    assert record.headline() == headline
    assert report.total_text([finished(Reason.WARM_UP, None), record]) == "Stopped after 4.0 s."


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (OriCacheSettings(), "balanced"),
        (OriCacheSettings(tau=6, cache_storage="cpu", calibrate=True), "draft, cache_storage cpu, calibrating"),
        (OriCacheSettings(tau=0, alpha=0.2), "off"),
        (OriCacheSettings(tau=3, method="paper", cache_order=0), "paper 3.0"),
        (OriCacheSettings(tau=3, start_percent=0.2), "τ 3, start_percent 0.2"),
        (ARCacheSettings(delta=0.2), "fast"),
        (ARCacheSettings(delta=0.25, method="paper"), "δ 0.25, method paper"),
    ],
)
def test_settings_go_by_their_presets_name(settings, words):
    assert presets.in_words(settings) == words


def test_a_run_for_each_step_is_reported_in_one_line(trained, records):
    model = kit.cached(trained("flux"))
    for _ in range(37):
        kit.sample(model, 1, size=(4, 4))
    (line,) = report.as_text(records).splitlines()
    assert "37 of 37 steps computed, and nothing skipped: it was sampled as 37 separate runs" in line
    assert report.as_chart(records).shape[1] < 300


def test_a_model_has_the_name_that_artists_know():
    assert names.model_name(untrained.build("Z-Image").model) == "Z-Image"
