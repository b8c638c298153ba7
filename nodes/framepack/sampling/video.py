"""Generates a job's videos section by section, taking from the store those that an earlier run finished."""

import itertools
import logging

import comfy.model_management as management
import torch
from torch import Tensor

from ...caching.settings import ARCacheSettings
from ...reporting.store import reporting
from ..resume.keeper import Keeper
from ..sections import FORWARD
from .advice import advice
from .job import Job
from .live import watched
from .record import VideoRecord
from .section_sampler import SectionSampler, plain_model


def sample(job: Job, settings: ARCacheSettings) -> Tensor:
    """One result for each start picture, as each would be alone."""
    videos = []
    for index in range(len(job.start_latent)):
        videos.append(_sample_one(job, index, settings))
    return torch.cat(videos).to(management.intermediate_device())


def _sample_one(job: Job, picture: int, settings: ARCacheSettings) -> Tensor:
    forward = job.mode == FORWARD
    prompts = job.prompts()[:: 1 if forward else -1]
    record = VideoRecord("ARCache", "FramePack", settings, job.sections * job.recipe.steps, job.sections, probe="none")
    record.playback = [(index, texts[0].words or "") for index, texts in enumerate(prompts)][:: 1 if forward else -1]
    model = plain_model(job.model, record.note)
    for note in advice(job, list(itertools.chain(*prompts))):
        record.note(note)
    keeper = Keeper(model, settings, record.note, enabled=job.resume)
    for note in record.notes:
        logging.warning(f"ARCache: {note}")  # now, not an hour from now

    draft, kept = job.draft(picture), slice(job.frames)
    with torch.no_grad(), reporting(record) as on_step, watched(job.sections) as live:
        sampler = SectionSampler(job, model, settings, record, on_step)
        for index, (section, texts) in enumerate(zip(draft.sections, prompts, strict=True)):
            management.throw_exception_if_processing_interrupted()
            inherited, given = sampler.begin(texts), draft.given(section)
            key = keeper.key(vars(job.recipe), inherited, given)
            if finished := keeper.read(key):
                record.restored.append(index)
                sampler.restore(finished)
            else:
                finished = sampler.run(given)
                keeper.write(key, finished)
            draft.video[:, :, section.frames] = finished.latent
            live.show((section.frames.start - job.known) // job.window, finished.latent, index in record.restored)
            if live.status == "stopping" and index + 1 < job.sections:
                live.status = "kept"
                kept = slice(section.frames.stop) if forward else slice(section.frames.start, job.frames)
                _cut_short(record, index + 1, forward)
                break
        record.expected = len(record.steps)
    return draft.video[:, :, kept]


def _cut_short(record: VideoRecord, done: int, forward: bool) -> None:
    kept = "" if forward else " This is the video's end, without the start picture."
    record.note(f"Stopped on request after {done} of {record.sections} sections.{kept} Run again for the whole video.")
    record.sections = done
    record.playback = [row for row in record.playback if row[0] < done]
