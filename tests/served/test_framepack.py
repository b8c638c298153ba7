"""A long FramePack job in the real server and editor: the player, stop and keep, and resuming."""

import re
import time
import uuid

import av
import numpy as np
import pytest
import workflow_files
from environment import OLDEST, ROOT
from panel_kit import EMPTY, Panels
from PIL import Image
from playwright.sync_api import expect
from served_kit import Editor, demo_workflow, ids_of, inputs_of, reported_runs, with_miniatures

pytestmark = pytest.mark.xdist_group("server")

SAMPLER, FIT, SECTION = "ARCacheFramePackSampler", "ARCacheFramePackFitImage", "ARCacheFramePackSectionPrompt"


def template(name):
    return workflow_files.read(ROOT / "workflows" / f"ARCache FramePack {name}.json")


def miniature(name, schemas):
    return with_miniatures(workflow_files.to_prompt(template(name), schemas), f"ARCache FramePack {name}")


def saved_video(server, prompt, outputs):
    return server.path_of(outputs[ids_of(prompt, "SaveVideo")[0]]["images"][0])


def frames_saved(server, prompt, outputs):
    with av.open(str(saved_video(server, prompt, outputs))) as container:
        return sum(1 for _ in container.decode(video=0))


def report(prompt, outputs):
    (run,) = reported_runs(outputs, ids_of(prompt, "OriCacheReport")[0])
    return run


def open_job(editor, **widgets):
    """The player, on a sampler with these settings and a new seed."""
    editor.replace(demo_workflow("video"))
    editor.set_widgets(SAMPLER, **{"steps": 2, "seed": Panels.seed(), "resume": True} | widgets)
    return player_of(editor)


def player_of(editor):
    editor.look_at(SAMPLER)
    editor.js("app.canvas.ds.offset[1] -= 300; app.canvas.setDirty(true, true)")
    return editor.page.locator(".framepack-panel:has(.framepack-stop):visible")


@pytest.mark.newest_only
def test_watch_stop_keep_and_carry_on(editor, ui, server, hold):
    player = open_job(editor, seconds=1.0, window=3)
    stop = player.get_by_text("Stop and keep")
    expect(player).to_contain_text("Makes 1.2 s in 3 sections.")
    expect(stop).to_be_disabled()
    editor.set_widgets(SAMPLER, seconds=23.9, window=9, mode="inverted")
    prompt = editor.exported()[1]

    def stopped_after(sections):
        """Queues the unchanged graph."""
        release = hold(f"{sections - 1} sections done")
        prompt_id = ui.queue()
        expect(stop).to_be_enabled()
        planned = 38 if sections > 1 else 40  # a restored section has no steps
        expect(ui.own(".oricache-headline")).to_contain_text(f" of {planned}, after")
        expect(player).to_contain_text(f"{sections - 1} of 20 sections done")
        expect(ui.own(".oricache-notes")).to_be_in_viewport(ratio=1)  # though the last of 20 rows is in view
        stop.dblclick()
        expect(player).to_contain_text("Stopping after this one.")
        release()
        outputs = server.wait(prompt_id)["outputs"]
        assert frames_saved(server, prompt, outputs) == 36 * sections - 3
        expect(player).to_contain_text(re.compile(f"{sections} of 20 sections done.*Stopped and kept."))
        return report(prompt, outputs)

    first = stopped_after(1)
    assert (first["sections"], first["restored"], first["evaluations"]) == (1, [], 2)
    second = stopped_after(3)  # ComfyUI must not serve the shortened video from its cache
    assert (second["sections"], second["restored"], second["evaluations"]) == (3, [0], 4)
    expect(ui.own(".oricache-headline")).to_contain_text("1 of 20 sections restored")

    screen = player.locator("canvas").element_handle()
    before = screen.evaluate("screen => screen.toDataURL()")
    player.get_by_text("Play").click()  # it played by itself only while the job ran
    editor.page.wait_for_function("([screen, before]) => screen.toDataURL() !== before", arg=[screen, before])
    for position, clock in (("0", "0.0 s"), ("26", "3.5 s")):  # the saved file's own
        player.locator("input").fill(position)
        expect(player.locator(".framepack-time")).to_have_text(clock)
    expect(player.get_by_text("Play")).to_be_visible()

    editor.set_widgets(SAMPLER, denoise=0.5)  # with no source_video, so the run fails
    assert server.wait(ui.queue())["status"]["status_str"] == "error"
    expect(player).to_contain_text("3 of 20 sections done")
    ui.expect_last_run("balanced")
    editor.page.keyboard.press("Escape")


@pytest.mark.newest_only
def test_the_nodes_say_what_their_settings_will_do(editor, ui):
    editor.replace(template("continue"))
    expect(player_of(editor)).to_contain_text("Adds 4.8 s to the video, in 4 sections.")
    editor.replace(template("F1"))
    greyed = f"() => app.rootGraph.findNodesByType('{SECTION}')[0].widgets[0].disabled"
    assert not editor.page.evaluate(greyed) and ui.inputs(SECTION)["from_seconds"] == 0
    editor.set_widgets(SECTION, from_seconds=2.4)
    editor.page.wait_for_function(greyed)
    assert ui.inputs(SECTION)["from_section"] == 3


@pytest.mark.newest_only
def test_another_browser_sees_a_job_and_stops_it(browser, server, schemas, hold):
    """It opens the workflow as it was saved and tried, while a longer job that was never saved is running."""
    server.call("/settings", {"Comfy.TutorialCompleted": True})
    workflow = demo_workflow("video") | {"id": str(uuid.uuid4())}
    next(node for node in workflow["nodes"] if node["type"] == SAMPLER)["widgets_values"][2:5] = [77, "fixed", 2]
    prompt = workflow_files.to_prompt(workflow, schemas)
    server.run(prompt, workflow)
    inputs_of(prompt, SAMPLER).update(seconds=120)
    release = hold("2 sections done")
    prompt_id = server.queue(prompt, workflow)
    with browser.new_context(viewport={"width": 1700, "height": 1000}) as context:
        editor = Editor(context.new_page(), server)
        editor.load(workflow)
        player = player_of(editor)
        expect(player).to_contain_text("2 of 100 sections done")
        expect(player.locator("canvas")).to_have_attribute("width", "8")
        player.get_by_text("Stop and keep").click()
        expect(player).to_contain_text("Stopping after this one.")
        assert not editor.errors

        context.route("**/oricache/**", lambda route: route.abort())
        editor.js("app.api.dispatchCustomEvent('reconnecting')")
        expect(player).to_contain_text("ComfyUI is not answering.")
    release()
    assert frames_saved(server, prompt, server.wait(prompt_id)["outputs"]) == 109


@pytest.mark.newest_only
def test_a_job_from_the_api_is_watched_and_stopped_in_the_sidebar(editor, ui, server, schemas, hold):
    prompt = miniature("F1", schemas)
    inputs_of(prompt, SAMPLER).update(steps=2, seed=Panels.seed(), seconds=12)
    release = hold("1 sections done")
    prompt_id = server.queue(prompt)
    editor.replace(EMPTY)
    ui.open_sidebar()
    expect(ui.sidebar(".framepack-progress")).to_have_text("1 of 10 sections done.")
    ui.sidebar(".framepack-stop").click()
    expect(ui.sidebar(".framepack-progress")).to_contain_text("Stopping after this one.")
    release()
    assert frames_saved(server, prompt, server.wait(prompt_id)["outputs"]) == 73
    expect(ui.sidebar(".framepack-panel")).to_have_count(0)


def stop_the_job(server, prompt_id, done):
    """Once it has finished this many sections."""
    while not server.call(f"/history/{prompt_id}"):
        runs = server.call(f"/oricache/prompts/{prompt_id}")["runs"]
        if runs and runs[0]["video"]["done"] == done and runs[0]["evaluations"] > 2 * done:
            server.call(f"/oricache/runs/{runs[0]['id']}/stop", {})
            return
        time.sleep(0.05)


@pytest.mark.parametrize("done", [0, 1], ids=["early", "in its last section"])
def test_a_stop_in_the_first_of_two_samplers_stops_both(server, schemas, hold, done):
    prompt = miniature("F1", schemas)
    inputs_of(prompt, SAMPLER).update(steps=2, seed=Panels.seed())
    prompt["second"] = {"class_type": SAMPLER, "inputs": inputs_of(prompt, SAMPLER) | {"previous_video": ["11", 0]}}
    for kind in ("OriCacheReport", "ARCacheFramePackDecodeVideo"):
        inputs_of(prompt, kind)["samples"] = ["second", 0]
    release = hold(f"{done} sections done")
    prompt_id = server.queue(prompt)
    stop_the_job(server, prompt_id, done)
    release()
    outputs = server.wait(prompt_id)["outputs"]
    assert frames_saved(server, prompt, outputs) == 36 * (done + 1) + 1
    _, second = reported_runs(outputs, ids_of(prompt, "OriCacheReport")[0])
    assert second["evaluations"] == 0 and "An earlier sampler was stopped" in second["notes"][0]
    assert frames_saved(server, prompt, server.run(prompt)) == 145


def test_two_pictures_give_two_files_and_an_animation_one(server, schemas):
    prompt = miniature("F1", schemas)
    inputs_of(prompt, SAMPLER).update(steps=1)
    frames = [Image.new("RGB", (64, 64), (20 * shade, 0, 0)) for shade in range(9)]
    frames[0].save(server.base / "input" / "animation.gif", save_all=True, append_images=frames[1:])
    inputs_of(prompt, "LoadImage")["image"] = "animation.gif"
    outputs, (save,) = server.run(prompt), ids_of(prompt, "SaveVideo")
    assert (
        len(outputs[save]["images"]) == 1 and "first of the animation's 9" in outputs[ids_of(prompt, FIT)[0]]["text"][0]
    )

    inputs_of(prompt, "LoadImage")["image"] = "start.png"
    prompt["black"] = {"class_type": "EmptyImage", "inputs": {"width": 64, "height": 64, "batch_size": 1, "color": 0}}
    prompt["both"] = {"class_type": "ImageBatch", "inputs": {"image1": ["6", 0], "image2": ["black", 0]}}
    inputs_of(prompt, FIT)["image"] = ["both", 0]
    files = server.run(prompt)[save]["images"]
    assert len({server.path_of(file).read_bytes() for file in files}) == 2


@pytest.mark.parametrize("name", ["continue", "video to video"])
def test_a_template_with_no_video_chosen_is_refused_before_it_runs(server, schemas, name):
    prompt = miniature(name, schemas)
    as_shipped = inputs_of(workflow_files.to_prompt(template(name), schemas), "LoadVideo")
    prompt[ids_of(prompt, "MiniatureClip")[0]] = {"class_type": "LoadVideo", "inputs": as_shipped}
    with pytest.raises(RuntimeError, match="Invalid video file: choose_a_video"):
        server.queue(prompt)


def test_a_new_sampler_keeps_its_seed(schemas):
    assert schemas[SAMPLER]["input"]["optional"]["seed"][1]["control_after_generate"] == "fixed"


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
    prompt = miniature("continue", schemas)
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
