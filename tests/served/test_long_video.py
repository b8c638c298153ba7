"""Decode Video between the stock Load Video and Save Video."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
import workflow_files
from comfy_api.latest import InputImpl, Types
from environment import ROOT
from served_kit import ids_of, with_miniatures

pytestmark = [pytest.mark.xdist_group("server"), pytest.mark.newest_only]  # the older Load Video loses the sound


def test_the_continue_template_keeps_a_clips_sound(server, schemas):
    tone = {
        "waveform": torch.sin(2 * torch.pi * 440 * torch.arange(44100) / 44100)[None, None] / 4,
        "sample_rate": 44100,
    }
    clip = Types.VideoComponents(torch.rand(1, 64, 64, 3).expand(24, -1, -1, -1), Fraction(24), tone)
    InputImpl.VideoFromComponents(clip).save_to(str(server.base / "input" / "tone.mp4"))
    path = ROOT / "workflows" / "ARCache FramePack continue.json"
    prompt = with_miniatures(workflow_files.to_prompt(workflow_files.read(path), schemas), path.stem)
    prompt[ids_of(prompt, "MiniatureClip")[0]] = {"class_type": "LoadVideo", "inputs": {"file": "tone.mp4"}}
    prompt[ids_of(prompt, "ARCacheFramePackSampler")[0]]["inputs"]["steps"] = 2
    (saved,) = server.run(prompt)[ids_of(prompt, "SaveVideo")[0]]["images"]
    with av.open(str(server.path_of(saved))) as file:
        assert file.streams.video[0].frames == 33 + 36 and "prompt" in file.metadata
        heard = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        seconds = len(heard) / file.streams.audio[0].rate
    assert seconds == pytest.approx(1, abs=0.08)
    assert np.abs(np.fft.rfft(heard)).argmax() / seconds == pytest.approx(440, abs=3)
