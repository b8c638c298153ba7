"""Stop and keep, and what a cancelled job says."""

from types import SimpleNamespace

import comfy.model_management
import pytest
import torch
from miniatures import video_kit
from oricache.nodes.framepack.sampling import video as sampling

F1, INVERTED = "forward (F1)", "inverted"
JOB = {"size": 2, "steps": 1}


@pytest.fixture
def after_sections(monkeypatch):
    """Calls `action` with the record, once this many sections have been announced."""

    def arrange(count, action=lambda record: setattr(record, "stop_requested", True)):
        announced = []

        def announce(record):
            announced.append(record)
            if len(announced) == count:
                action(record)

        monkeypatch.setattr(sampling, "announce", announce)

    return arrange


@pytest.mark.parametrize(
    ("inputs", "kept", "before", "places"),
    [
        ({"mode": F1}, slice(19), 1, [0, 1]),
        ({"mode": INVERTED}, slice(-18, None), 0, [2, 3]),
        ({"mode": F1, "previous_video": video_kit.clip(0, 5, 2)}, slice(23), 5, [0, 1]),
        ({"mode": INVERTED, "source_video": video_kit.clip(0, 30, 2), "denoise": 0.5}, slice(19, 30), 0, [2, 3]),
    ],
)
def test_a_stop_passes_on_what_exists(ours, records, after_sections, inputs, kept, before, places):
    after_sections(2)
    short, whole = (video_kit.sample(ours, 4, **JOB, **inputs) for _ in range(2))
    assert short.equal(whole[:, :, kept])
    assert "after 2 of 4 sections" in records[0].summary() and sorted(records[0].previews) == places
    assert [index for index, _ in records[0].playback] == ([0, 1] if inputs["mode"] == F1 else [1, 0])
    shown = {"sections": 4, "window": 9, "done": 2, "before": before, "frames": short.shape[2] - before}
    assert records[0].as_dict()["video"] == shown


@pytest.mark.parametrize(("sections", "videos", "frames"), [(1, 1, 10), (2, 1, 19), (3, 1, 19), (4, 2, 19)])
def test_a_stop_ends_a_batch(ours, records, after_sections, sections, videos, frames):
    starts = {"samples": video_kit.clip(0, 3, 2)["samples"].transpose(0, 2)}
    batch = {"start_latent": starts, "image_embeds": SimpleNamespace(last_hidden_state=torch.ones(3, 4, 12))}
    after_sections(sections)
    short = video_kit.sample(ours, 2, **JOB, **batch)
    assert sum(record.video.done for record in records) == sections and "Stopped on request" in records[-1].summary()
    assert short.equal(video_kit.sample(ours, 2, **JOB, **batch)[:videos, :, :frames])


@pytest.mark.parametrize("resume", [True, False])
def test_a_cancelled_job_says_whether_its_sections_are_kept(ours, records, after_sections, own_store, resume):
    after_sections(1, lambda _: comfy.model_management.interrupt_current_processing())
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        video_kit.sample(ours, 2, resume=resume, **JOB)
    assert ("finished sections are stored" in records[0].summary()) == resume


def test_a_preview_that_fails_costs_only_itself(ours, records, monkeypatch):
    right = video_kit.sample(ours, 2, **JOB)
    monkeypatch.setattr(sampling, "filmstrip", lambda _: 1 / 0)
    assert video_kit.sample(ours, 2, **JOB).equal(right)
    assert "could not preview a section" in records[1].summary() and not records[1].previews
