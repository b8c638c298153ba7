"""Generates a job's videos section by section, taking from the store those that an earlier run finished."""

import itertools
import logging
from collections.abc import Callable

import comfy.model_management as management
import torch
from torch import Tensor

from ...caching.settings import ARCacheSettings
from ...reporting.guard import harmless
from ...reporting.store import announce, reporting
from ..resume.keeper import Keeper
from ..sections import FORWARD, Section
from .advice import advice
from .job import Job
from .record import Progress, VideoRecord, filmstrip
from .section_sampler import SectionSampler, plain_model
from .stopping import count_stop


def sample(job: Job, settings: ARCacheSettings) -> Tensor:
    """One result for each start picture, as each would be alone. After a stop there may be fewer, or a shorter one."""
    videos: list[Tensor] = []
    for picture in range(len(job.start_latent)):
        maker = _VideoMaker(job, picture, settings)
        video = maker.make()
        if maker.whole or not videos:  # a batch has one length
            videos.append(video)
        if maker.record.stop_requested:
            break
    if len(videos) < len(job.start_latent) or not maker.whole:
        count_stop()
    return torch.cat(videos).to(management.intermediate_device())


class _VideoMaker:
    """One video of the batch, and its record."""

    def __init__(self, job: Job, picture: int, settings: ARCacheSettings) -> None:
        self._job, self._picture, self._settings = job, picture, settings
        self._forward = job.mode == FORWARD
        order = 1 if self._forward else -1
        self._prompts = job.prompts()[::order]  # in generation order
        self.record = record = VideoRecord(
            "ARCache", "FramePack", settings, job.sections * job.recipe.steps, job.sections, probe="none"
        )
        record.video = Progress(job.sections, job.window)
        record.playback = [(index, prompts[0].words or "") for index, prompts in enumerate(self._prompts)][::order]
        if len(job.start_latent) > 1:
            record.place_in_batch = f"Picture {picture + 1} of {len(job.start_latent)}"

        self._model = plain_model(job.model, record.note)
        for note in advice(job, list(itertools.chain(*self._prompts))):
            record.note(note)
        self._keeper = Keeper(self._model, settings, record.note, enabled=job.resume)
        for note in record.notes:
            logging.warning(f"ARCache: {note}")  # now, not an hour from now
        self._draft = job.draft(picture)
        self._kept = slice(0)  # the frames that a stop would pass on
        self._last_key: str | None = None  # of the latest finished section

    @property
    def whole(self) -> bool:
        return self.record.video.done == self._job.sections

    def make(self) -> Tensor:
        with torch.no_grad(), reporting(self.record) as on_step:
            try:
                self._generate(on_step)
            except BaseException:  # a cancel is not an Exception
                if self._keeper.read(self._last_key):
                    self.record.note("The finished sections are stored. Run the same job again to carry on from them.")
                raise
            self.record.expected = len(self.record.steps)
            if not self.whole:
                self._note_stop()
            elif self.record.stop_requested and self._picture + 1 < len(self._job.start_latent):
                self.record.note("Stopped on request. Run again for the rest of the batch.")
        return self._draft.video[:, :, self._kept]

    def _generate(self, on_step: Callable[[], None]) -> None:
        sampler = SectionSampler(self._job, self._model, self._settings, self.record, on_step)
        for index, (section, prompts) in enumerate(zip(self._draft.sections, self._prompts, strict=True)):
            management.throw_exception_if_processing_interrupted()
            inherited, given = sampler.begin(prompts), self._draft.given(section)
            key = self._keeper.key(vars(self._job.recipe), inherited, given)
            if finished := self._keeper.read(key):
                self.record.restored.append(index)
                sampler.restore(finished)
            else:
                finished = sampler.run(given)
                self._keeper.write(key, finished)
            self._last_key = key
            self._add(section, finished.latent)
            if self.record.stop_requested:
                return

    def _add(self, section: Section, latent: Tensor) -> None:
        job, progress = self._job, self.record.video
        self._draft.video[:, :, section.frames] = latent
        progress.done += 1
        first = 0 if self._forward or self.whole else section.frames.start
        stop = min(section.frames.stop, job.frames) if self._forward else job.frames
        self._kept = slice(first, stop)
        progress.before = max(job.known - first, 0)
        progress.frames = stop - first - progress.before
        with harmless("preview a section", self.record):
            self.record.previews[(section.frames.start - job.known) // job.window] = filmstrip(latent)
        announce(self.record)

    def _note_stop(self) -> None:
        if self._picture:
            outcome = " Only the batch's whole videos are passed on."
        else:
            outcome = "" if self._forward else " This is the video's end, without its beginning."
        done = f"{self.record.video.done} of {self._job.sections} sections"
        self.record.note(f"Stopped on request after {done}.{outcome} Run again for the whole video.")
        self.record.cut_short()
