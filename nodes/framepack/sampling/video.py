"""Generates a video section by section, taking from the store those that an earlier run finished."""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import Any

import comfy.model_management as management
import torch
from torch import Tensor

from ...caching.settings import ARCacheSettings
from ...reporting.store import reporting
from ..resume import store
from ..resume.identity import Opaque, digest, model_digest
from ..sections import CHANNELS, FORWARD, WINDOW, forward_sections, inverted_sections
from .advice import advice
from .job import Job
from .live import watched
from .record import VideoRecord
from .section_sampler import SectionSampler, plain_model


def sample(job: Job, settings: ARCacheSettings) -> Tensor:
    """The video's latent, unscaled."""
    prompts, forward = job.prompts(), job.mode == FORWARD
    record = VideoRecord("ARCache", "FramePack", settings, job.sections * job.steps, job.sections, probe="none")
    record.playback = [(index, texts[0].words or "") for index, texts in enumerate(prompts)][:: 1 if forward else -1]
    model = plain_model(job.model, record.note)
    for note in advice(job, list(itertools.chain(*prompts))):
        record.note(note)
    job_key = _job_key(job, model, settings, record) if job.resume else None
    for note in record.notes:
        logging.warning(f"ARCache: {note}")  # now, not an hour from now

    # The video stays unscaled, so that a continuation sees the very numbers that one long run would.
    start, end = job.start.float().cpu(), None if job.end is None else job.end.float().cpu()
    opening = start if job.previous is None else job.previous
    known = opening.shape[2]
    video = torch.empty(1, CHANNELS, known + WINDOW * job.sections, *start.shape[3:])
    video[:, :, :known] = opening
    sections = forward_sections(video, start, known) if forward else inverted_sections(video, start, end)
    noises = itertools.islice(_noises(job), math.ceil((known - 1) / WINDOW), None)

    with torch.no_grad(), reporting(record) as on_step, watched(job.sections) as live:
        sampler = SectionSampler(job, model, settings, record, on_step)
        for index, (section, texts, noise) in enumerate(zip(sections, prompts, noises, strict=False)):
            management.throw_exception_if_processing_interrupted()
            inherited = sampler.begin(texts)
            key = job_key and digest(job_key, inherited, section.history, section.frame_indices, noise)
            if key and (finished := store.read(key)):
                record.mark_restored(index)
                sampler.restore(finished)
            else:
                finished = sampler.run(section, noise)
                if key:
                    _keep(key, finished, record)
            video[:, :, section.frames] = finished.latent
            live.show((section.frames.start - known) // WINDOW, finished.latent, index in record.restored)
            if live.status == "stopping" and index + 1 < job.sections:
                live.status = "kept"
                video = (video[:, :, : section.frames.stop] if forward else video[:, :, section.frames.start :]).clone()
                _cut_short(record, index + 1, forward)
                break
        record.expected = len(record.steps)
    return video.to(management.intermediate_device())


def _noises(job: Job) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(job.seed)
    while True:
        yield torch.randn((1, CHANNELS, WINDOW, *job.start.shape[3:]), generator=generator)


def _job_key(job: Job, model: Any, settings: ARCacheSettings, record: VideoRecord) -> str | None:
    """What all sections share. The rest of the job reaches each section's key as its history, noise and prompts."""
    by_section = ("model", "positive", "negative", "start", "end", "previous", "previous_is_ours", "seconds")
    try:
        shared = {name: value for name, value in vars(job).items() if name not in by_section}
        return digest(model_digest(model, settings), shared)
    except Opaque as patch:
        record.note(
            f"This video cannot be resumed: a patch on the model ({patch}) could change unnoticed. "
            "Remove it to have sections stored."
        )
        return None


def _keep(key: str, finished: store.Finished, record: VideoRecord) -> None:
    try:
        store.write(key, finished)
    except OSError as error:
        record.note(f"Sections could not be stored for resuming ({error.strerror}). Check {store.folder()}.")


def _cut_short(record: VideoRecord, done: int, forward: bool) -> None:
    kept = "" if forward else " This is the video's end, without the start picture."
    record.note(f"Stopped on request after {done} of {record.sections} sections.{kept} Run again for the whole video.")
    record.sections = done
    record.playback = [row for row in record.playback if row[0] < done]
