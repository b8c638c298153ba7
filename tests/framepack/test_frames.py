import weakref

import av
import comfy.model_management
import folder_paths
import numpy as np
import pytest
import torch
from comfy.ldm.wan.vae import WanVAE
from inprocess import run_node
from miniatures import video_kit
from miniatures.encoders import VAE
from oricache.nodes.framepack.frames.buckets import bucket_for

DECODE = "oricache.nodes.framepack_decode.ARCacheFramePackDecode"
DECODE_VIDEO = "oricache.nodes.framepack_decode_video.ARCacheFramePackDecodeVideo"
ENCODE = "oricache.nodes.framepack_encode_video.ARCacheFramePackEncodeVideo"
FIT = "oricache.nodes.framepack_fit_image.ARCacheFramePackFitImage"


class MarkingVAE(VAE):
    """Tints each clip by its first latent, so that the window behind every frame shows."""

    def decode_tiled(self, samples, **tiling):
        return super().decode_tiled(samples, **tiling) + samples[0, 0, 0, 0, 0]


def joined(earlier, later):
    weight = torch.linspace(1, 0, 33).view(-1, 1, 1, 1)
    return torch.cat([earlier[:-33], weight * earlier[-33:] + (1 - weight) * later[:33], later[33:]])


def framepack_decode(vae, video, mode, sections):
    def clip(start, stop):
        return vae.decode_tiled(video[:, :, start:stop], tile_x=32, tile_y=32, overlap=8)[0]

    if mode == "forward (F1)" or sections == 1:
        frames = clip(0, 10)
        for done in range(2, sections + 1):
            frames = joined(frames, clip(9 * done - 17, 9 * done + 1))
        return frames
    frames = clip(9 * sections - 8, None)
    for left in reversed(range(sections - 1)):
        frames = joined(clip(9 * left + bool(left), 9 * left + 19), frames)
    return frames


@pytest.mark.parametrize("sections", [1, 2, 3, 6])
@pytest.mark.parametrize("mode", ["forward (F1)", "inverted"])
def test_decoding_cross_fades_as_framepack_does(mode, sections):
    vae = MarkingVAE("HunyuanVideo")
    video = torch.randn(1, 16, 9 * sections + 1, 2, 4, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        (frames,) = run_node(DECODE, {"samples": video, "framepack_mode": mode}, vae)
        assert frames.shape == (36 * sections + 1, 16, 32, 3)
        torch.testing.assert_close(frames, framepack_decode(vae, video, mode, sections), atol=1e-5, rtol=0)


@pytest.mark.parametrize("latents", [1, 5, 9, 11, 18, 21, 27, 30])
@pytest.mark.parametrize("mode", ["forward (F1)", "inverted"])
def test_any_length_decodes_as_it_would_whole(mode, latents):
    vae, video = VAE("HunyuanVideo"), torch.randn(1, 16, latents, 2, 2, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        frames = run_node(DECODE, {"samples": video, "framepack_mode": mode}, vae)
        torch.testing.assert_close(frames, [*vae.decode(video)], atol=1e-5, rtol=0)


@pytest.fixture
def temp(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path / "temp"))
    return tmp_path / "temp"


def fading(latents, seed=0):
    """One drawn picture turns into another."""
    first, last = (video_kit.scene(seed + n)["start_latent"]["samples"] for n in (0, 1))
    return first.lerp(last, torch.linspace(0, 1, latents).view(-1, 1, 1))


@pytest.mark.parametrize(("mode", "latents"), [("forward (F1)", 28), ("inverted", 32), ("inverted", 1)])
def test_saved_videos_show_the_decoded_frames(temp, mode, latents):
    vae, batch = VAE("HunyuanVideo"), torch.cat([fading(latents), fading(latents, 2)])
    with torch.inference_mode():
        latent, whole = {"samples": batch, "framepack_mode": mode}, vae.decode(batch)
        torch.testing.assert_close(run_node(DECODE, latent, vae), [*whole], atol=1e-5, rtol=0)
        videos = run_node(DECODE_VIDEO, latent, vae)
    for video, expected in zip(videos, whole, strict=True):
        video.save_to(str(temp / "saved.mp4"))
        with av.open(str(temp / "saved.mp4")) as file:
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
            assert file.streams.video[0].average_rate == 30 and not file.streams.audio
        assert frames.shape == expected.shape
        assert np.abs(frames / 255 - expected.numpy()).mean((1, 2, 3)).max() < 0.03


@pytest.mark.parametrize(
    ("channels", "rate", "seconds"), [(1, 8000, 0.5), (2, 44100, 9), (6, 48000, 0.5), (8, 37800, 0.5)]
)
def test_sound_keeps_its_pitch_and_ends_with_the_video(temp, channels, rate, seconds):
    tone = torch.sin(2 * torch.pi * 440 * torch.arange(int(rate * seconds)) / rate) / 4
    audio = {"waveform": tone.expand(1, channels, -1), "sample_rate": rate}
    with torch.inference_mode():
        (video,) = run_node(DECODE_VIDEO, {"samples": fading(10)}, VAE("HunyuanVideo"), audio=audio)
    video.save_to(str(temp / "saved.mp4"))
    with av.open(str(temp / "saved.mp4")) as file:
        heard = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        length = len(heard) / file.streams.audio[0].rate
    assert length == pytest.approx(min(seconds, 37 / 30), abs=0.05)
    assert np.abs(np.fft.rfft(heard)).argmax() / length == pytest.approx(440, abs=3)


def test_a_long_video_holds_one_window_and_a_cancelled_one_leaves_no_file(temp):
    class Watching(VAE):
        def decode_tiled(self, samples, **tiling):
            assert samples.shape[2] <= 18 and not any(window() for window in decoded)
            clip = super().decode_tiled(samples, **tiling)
            decoded.append(weakref.ref(clip.untyped_storage()))
            comfy.model_management.interrupt_current_processing(len(decoded) == 5)
            return clip

    decoded = []
    with torch.inference_mode(), pytest.raises(comfy.model_management.InterruptProcessingException):
        run_node(DECODE_VIDEO, {"samples": fading(901)}, Watching("HunyuanVideo"))
    assert len(decoded) == 5 and not list(temp.iterdir())


def test_frames_that_cannot_fit_are_refused_before_any_is_decoded():
    vae = VAE("HunyuanVideo")
    vae.decode_tiled = None
    batch = torch.zeros(()).expand(1000, 16, 901, 76, 80)
    with pytest.raises(ValueError, match=r"need 16814\.7 GB.*Use ARCache FramePack Decode Video"):
        run_node(DECODE, {"samples": batch}, vae)


def test_decoding_refuses_other_latents_and_vaes():
    with pytest.raises(ValueError, match="not a FramePack video"):
        run_node(DECODE, {"samples": torch.zeros(1, 16, 4, 4)}, VAE("HunyuanVideo"))
    with pytest.raises(ValueError, match="not the HunyuanVideo VAE"):
        run_node(DECODE, {"samples": torch.zeros(1, 16, 10, 4, 4)}, VAE("Flux"))


@pytest.mark.parametrize(
    ("picture", "bucket"),
    [((1080, 1920), (480, 832)), ((1920, 1080), (832, 480)), ((500, 500), (640, 608)), ((100, 900), (416, 960))],
)
def test_buckets(picture, bucket):
    assert bucket_for(*picture) == bucket


def test_fitting_covers_then_crops_the_centre():
    picture = torch.zeros(1, 100, 400, 4)
    picture[:, :, 60:340] = 1
    fitted = run_node(FIT, picture, 160)
    assert fitted.shape == (1, 96, 240, 3)
    assert fitted.min() > 0.99
    assert run_node(FIT, torch.rand(1, 90, 30, 3), match=fitted).shape == fitted.shape


def test_the_wan_vae_is_refused():
    vae = VAE("Wan21")
    with torch.device("meta"):
        vae.first_stage_model = WanVAE(dim=8, z_dim=16)
    with pytest.raises(ValueError, match="not the HunyuanVideo VAE"):
        run_node(DECODE, {"samples": torch.zeros(1, 16, 10, 4, 4)}, vae)
    with pytest.raises(ValueError, match="not the HunyuanVideo VAE"):
        run_node(ENCODE, torch.zeros(5, 64, 64, 3), vae, 30.0)


def test_a_cut_out_gets_its_background():
    picture, mask = torch.zeros(1, 64, 64, 3), torch.zeros(1, 64, 64)
    picture[:, :, :32, 0] = picture[:, :, 32:, 1] = mask[:, :, 32:] = 1
    with_alpha = torch.cat([picture, 1 - mask[..., None]], -1)
    for fitted in (run_node(FIT, picture, 64, None, mask, "#0000ff"), run_node(FIT, with_alpha, 64, background="blue")):
        assert fitted[..., 1].max() == 0
        assert fitted[0, 0, [0, -1]].tolist() == [[1, 0, 0], [0, 0, 1]]
    opaque = torch.rand(1, 90, 70, 3)  # Load Image gives such a picture a blank mask of another size
    assert run_node(FIT, opaque, 64, mask=torch.zeros(1, 64, 64)).equal(run_node(FIT, opaque, 64))
    with pytest.raises(ValueError, match="such as white"):
        run_node(FIT, picture, background="sky")


@pytest.mark.parametrize(
    ("count", "fps", "made"), [(48, 24.0, 61), (37, 30.0, 37), (38, 30.0, 41), (60, 60.0, 33), (1, 8.0, 5)]
)
def test_a_clip_keeps_its_speed_and_its_end(count, fps, made):
    class Watching(VAE):
        def encode(self, frames):
            self.seen = (255 * frames[:, 0, 0, 0]).round().tolist()
            return super().encode(frames)

    vae, clip = Watching("HunyuanVideo"), (torch.arange(count) + 0.25).div(255).view(-1, 1, 1, 1).expand(-1, 16, 16, 3)
    with torch.inference_mode():
        latent = run_node(ENCODE, clip, vae, fps, 64)["samples"]
    assert len(vae.seen) == made == 4 * latent.shape[2] - 3
    assert vae.seen == sorted(vae.seen) and (vae.seen[0], vae.seen[-1]) == (0, count - 1)
    assert fps > 30 or len(set(vae.seen)) == count
