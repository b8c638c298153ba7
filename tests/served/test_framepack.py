"""A long FramePack job in the real server and editor: the player, stop and keep, and resuming."""

import av
import numpy as np
import pytest
import workflow_files
from environment import OLDEST, ROOT
from panel_kit import Panels
from playwright.sync_api import expect
from served_kit import demo_workflow, ids_of, inputs_of, reported_runs, with_miniatures

pytestmark = pytest.mark.xdist_group("server")
expect.set_options(timeout=30_000)

SAMPLER = "ARCacheFramePackSampler"


def saved_video(server, prompt, outputs):
    return server.path_of(outputs[ids_of(prompt, "SaveVideo")[0]]["images"][0])


def frames_saved(server, prompt, outputs):
    with av.open(str(saved_video(server, prompt, outputs))) as container:
        return sum(1 for _ in container.decode(video=0))


def report(prompt, outputs):
    (run,) = reported_runs(outputs, ids_of(prompt, "OriCacheReport")[0])
    return run


@pytest.mark.newest_only
@pytest.mark.parametrize("vue", [False, True], ids=["classic", "vue"])
def test_watch_stop_keep_and_carry_on(editor, server, hold, vue):
    editor.setting("Comfy.VueNodes.Enabled", vue)
    editor.load(demo_workflow("video"))
    editor.look_at(SAMPLER)
    editor.js("app.canvas.ds.offset[1] -= 240; app.canvas.setDirty(true, true)")
    panel = editor.page.locator(".framepack-panel:visible")
    editor.set_widgets(SAMPLER, seconds=3.0)
    expect(panel).to_contain_text("Makes 3.6 s in 3 sections.")
    expect(panel.get_by_text("Stop and keep")).to_be_disabled()

    editor.set_widgets(SAMPLER, seconds=24, steps=6, seed=700 + vue, resume=True)
    saved, prompt = editor.exported()
    assert next(node for node in saved["nodes"] if node["type"] == SAMPLER)["widgets_values"][-1] is True
    assert not any("panel" in name for name in inputs_of(prompt, SAMPLER))

    def stopped_after(sections):
        """Queues the unchanged graph."""
        release = hold(f"section {sections}")
        prompt_id = Panels(editor).queue()
        expect(panel.get_by_text("Stop and keep")).to_be_enabled()
        expect(panel).to_contain_text(f"{sections} of 20 sections done")
        panel.get_by_text("Stop and keep").dblclick()
        expect(panel).to_contain_text("Stopping after this one.")
        release()
        outputs = server.wait(prompt_id)["outputs"]
        assert frames_saved(server, prompt, outputs) == 36 * sections + 1
        expect(panel).to_contain_text("Stopped and kept.")
        return report(prompt, outputs)

    first = stopped_after(2)
    assert (first["sections"], first["restored"], first["evaluations"]) == (2, [], 12)
    second = stopped_after(5)  # ComfyUI must not serve the shortened video from its cache
    assert (second["sections"], second["restored"], second["evaluations"]) == (5, [0, 1], 18)
    expect(panel).to_contain_text("2 restored")
    late = server.call("/oricache/framepack")[-1]
    server.call(f"/oricache/framepack/{late['run']}/stop", {})
    assert server.call("/oricache/framepack")[-1]["status"] == "kept"

    screen = panel.locator("canvas").element_handle()
    before = screen.evaluate("screen => screen.toDataURL()")
    editor.page.wait_for_function("([screen, before]) => screen.toDataURL() !== before", arg=[screen, before])
    panel.get_by_text("Pause").click()
    expect(panel.get_by_text("Play")).to_be_visible()
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"framepack-{'vue' if vue else 'classic'}.png")

    editor.load(saved)  # another tab, with the same workflow id
    assert editor.exported()[0]["id"] == saved["id"]
    expect(panel).to_contain_text("Finished sections play here")
    editor.setting("Comfy.VueNodes.Enabled", False)


def test_a_new_sampler_keeps_its_seed(schemas):
    assert schemas[SAMPLER]["input"]["required"]["seed"][1]["control_after_generate"] == "fixed"


def test_stopping_a_video_that_is_not_running_is_refused(server):
    with pytest.raises(RuntimeError, match="not being generated"):
        server.call("/oricache/framepack/none/stop", {})


def write_clip(path):
    """Two seconds with sound, at 24 frames a second."""
    with av.open(str(path), "w") as container:
        video, audio = container.add_stream("h264", 24, width=64, height=64), container.add_stream("aac", 48000)
        for shade in range(48):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.full((64, 64, 3), 5 * shade, np.uint8))))
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(96000, dtype=np.float32) / 20)[None], "fltp", "mono")
        tone.rate = 48000
        container.mux([*audio.encode(tone), *audio.encode(), *video.encode()])


def test_a_clip_is_continued_and_what_became_of_it_is_said(server, schemas):
    path = ROOT / "workflows" / "ARCache FramePack continue.json"
    prompt = with_miniatures(workflow_files.to_prompt(workflow_files.read(path), schemas), path.stem)
    write_clip(server.base / "input" / "clip.mp4")
    prompt[ids_of(prompt, "MiniatureClip")[0]] = {"class_type": "LoadVideo", "inputs": {"file": "clip.mp4"}}
    inputs_of(prompt, SAMPLER).update(steps=2)
    outputs = server.run(prompt)
    (said,) = outputs[ids_of(prompt, "ARCacheFramePackEncodeVideo")[0]]["text"]
    assert said.startswith("48 frames at 24 fps became 61 at 30 fps")
    assert frames_saved(server, prompt, outputs) == 61 + 36
    assert report(prompt, outputs)["notes"] == []
    if server.call("/system_stats")["system"]["comfyui_version"] == OLDEST:
        return  # its Load Video reads only the first moment of a file's sound
    with av.open(str(saved_video(server, prompt, outputs))) as container:
        assert sum(frame.samples / frame.rate for frame in container.decode(audio=0)) == pytest.approx(2, abs=0.1)
