"""Speed up, Remove, the workflow's panel and Check, in the real editor."""

import json
import re
from importlib.resources import files

import numpy as np
import pytest
from environment import ROOT
from panel_kit import EMPTY, LAST_RUN, PATCH, REPORT, SCRIPTED
from PIL import Image
from playwright.sync_api import expect
from served_kit import demo_workflow, ids_of, inputs_of
from serving import PACK_NAME
from skimage.metrics import peak_signal_noise_ratio

pytestmark = [pytest.mark.newest_only, pytest.mark.xdist_group("server")]

SCREENSHOTS = ROOT / "output" / "screenshots"
ROUND_TRIP = """
const { speedUp } = await import(`/extensions/${it.pack}/speed_up.js`);
const { remove } = await import(`/extensions/${it.pack}/remove.js`);
app.clean();
app.rootGraph.configure(JSON.parse(it.workflow));
const all = () => [app.rootGraph, ...app.rootGraph.subgraphs.values()].flatMap((graph) => graph.nodes);
for (const widget of all().flatMap((node) => node.widgets ?? [])) widget.serializeValue = undefined; // some are random
const prompt = async () => (await app.graphToPrompt()).output;
const before = await prompt();
const [said, warnings] = await speedUp();
const [patched, count] = [await prompt(), all().length];
await speedUp();
const added = all().length - count;
const meet = (a, b) => a.pos[0] < b.pos[0] + b.size[0] && a.pos[1] - 30 < b.pos[1] + b.size[1];
const overlaps = all().filter((node) => node.type === 'OriCachePatchModel').flatMap((patch) => patch.graph.nodes.filter(
    (other) => other !== patch && !other.collapsed && meet(patch, other) && meet(other, patch)));
remove();
return JSON.stringify({ before, patched, added, warnings, overlaps: overlaps.length, removed: await prompt() })
"""


def official_templates(known):
    """Those with a sampler, and no node that this ComfyUI lacks."""
    for path in sorted((files("comfyui_workflow_templates_json") / "templates").glob("*.json")):
        workflow = json.loads(text := path.read_text(encoding="utf-8"))
        if isinstance(workflow, dict) and "nodes" in workflow:
            subgraphs = workflow.get("definitions", {}).get("subgraphs", [])
            types = {node["type"] for graph in (workflow, *subgraphs) for node in graph["nodes"]}
            if types <= known | {one["id"] for one in subgraphs} and any("Sampler" in one for one in types):
                yield path.stem, text


def without_patches(prompt):
    def source(value):
        patched = isinstance(value, list) and prompt[value[0]]["class_type"] == PATCH
        return prompt[value[0]]["inputs"].get("model") if patched else value

    nodes = {key: node for key, node in prompt.items() if node["class_type"] != PATCH}
    return {
        key: node | {"inputs": {name: source(value) for name, value in node["inputs"].items()}}
        for key, node in nodes.items()
    }


def test_every_official_template_is_sped_up_and_restored(editor, request):
    editor.setting("Comfy.VueNodes.Enabled", False)
    editor.replace(EMPTY)
    templates = dict(official_templates(set(editor.js("return Object.keys(LiteGraph.registered_node_types)"))))
    assert len(templates) > 150
    stride = 6 if "newest" in request.node.name else 1  # it is three times as slow
    editor.js("app.canvas.pause_rendering = true")
    request.addfinalizer(lambda: editor.js("app.canvas.pause_rendering = false"))
    for name, workflow in list(templates.items())[::stride]:
        found = json.loads(editor.js(ROUND_TRIP, {"workflow": workflow, "pack": PACK_NAME}))
        before, patched = found["before"], found["patched"]
        users = [
            node
            for node in patched.values()
            if re.fullmatch(r"KSampler(Advanced)?|SamplerCustom|.*Guider", node["class_type"])
        ]
        assert all(patched[node["inputs"]["model"][0]]["class_type"] == PATCH for node in users), name
        assert without_patches(patched) == before == found["removed"], name
        assert (found["added"], found["overlaps"]) == (0, 0), name
        warnings = [one for one in found["warnings"] if "too few to skip" not in one]
        assert len(warnings) == len(ids_of(before, "EasyCache")), name


@pytest.mark.every_editor
def test_speed_up_from_the_menus_is_one_undo_step_and_says_what_it_did(editor, ui, renderer):
    ui.load(tau=4)
    editor.js(
        """const [easy, toggle] = [add('EasyCache', [-400, 150]), add('ComfySwitchNode', [0, 450])];
        const [second, loose] = [add(it[1], [400, 700]), Object.assign(add('KSampler', [820, 0]), { title: 'Loose' })];
        wire(find('UNETLoader'), easy, 'model');
        wire(easy, toggle, 'on_false');
        wire(find(it[0]), toggle, 'on_true');
        wire(toggle, find(it[1]), 'model');
        wire(easy, second, 'model');
        app.rootGraph.convertToSubgraph(new Set([second])).node.pos = [400, 700];
        remember()""",
        [PATCH, SCRIPTED],
    )
    before = editor.exported()[1]
    editor.page.mouse.click(1300, 800, button="right")
    editor.page.get_by_role("menuitem", name="Speed up this workflow").click()
    expect(ui.toast).to_contain_text("Sped up 2 samplers")
    expect(ui.toast).to_contain_text(re.compile("Loose was not .* no model is wired.*EasyCache, is switched off", re.S))
    prompt = editor.exported()[1]
    taus = {key: prompt[prompt[key]["inputs"]["model"][0]]["inputs"]["tau"] for key in ids_of(prompt, SCRIPTED)}
    assert taus.pop("3") == 4 and list(taus.values()) == [1.5]  # after the switch, it keeps the artist's setting
    drawn = "all => all.map((one) => one.getBoundingClientRect().toJSON())"
    boxes = editor.page.locator("[data-node-id].lg-node").evaluate_all(drawn)
    for a in boxes if renderer == "vue" else ():
        meeting = [
            b
            for b in boxes
            if a["left"] < b["right"] > b["left"] < a["right"] and a["top"] < b["bottom"] > b["top"] < a["bottom"]
        ]
        assert len(meeting) == 1

    editor.page.locator(".comfy-menu-button-wrapper, [data-testid=comfy-menu-button]").click()
    editor.page.get_by_role("menuitem", name="OriCache").hover()
    editor.page.get_by_role("menuitem", name="Speed up this workflow").click()
    assert editor.exported()[1] == prompt
    editor.command("Comfy.Undo")
    assert editor.exported()[1] == before

    editor.command("OriCache.Remove")
    assert not [node for node in editor.exported()[1].values() if "OriCache" in node["class_type"]]
    assert inputs_of(editor.exported()[1], "ComfySwitchNode")["on_true"] == ["1", 0]


def test_the_workflows_panel_sets_every_node_and_lists_every_sampler(editor, ui, renderer):
    ui.load()
    editor.js(
        """const [patch, second, third] = [add(it[0]), add(it[1]), add(it[1], [820, 500])];
        third.title = 'Refiner';
        set(second, 'steps', 12);
        for (const node of [patch, third]) wire(find('UNETLoader'), node, 'model');
        wire(patch, second, 'model');
        wire(find(it[1]), second, 'after');
        wire(second, third, 'after');
        wire(third, find(it[2]), 'samples');
        app.rootGraph.convertToSubgraph(new Set([patch, second]))""",
        [PATCH, SCRIPTED, REPORT],
    )
    ui.open_sidebar()

    def taus():
        prompt = editor.exported()[1]
        return [prompt[key]["inputs"]["tau"] for key in ids_of(prompt, PATCH)]

    ui.sidebar("button").get_by_text("draft").click()
    assert taus() == [6, 6]
    ui.run()
    expect(ui.sidebar(".oricache-total")).to_contain_text("14 of 40 steps computed.")
    expect(ui.sidebar(".oricache-headline")).to_contain_text(["of 28 steps", "of 12 steps"])
    names = ["ScriptedSampler", "ScriptedSampler in New Subgraph"]
    expect(ui.sidebar(".oricache-sampler")).to_have_text(names)
    expect(ui.sidebar(".oricache-other")).to_have_text(re.compile(r"^Refiner was not sped up in its last run at \d"))
    ui.sidebar("button").get_by_text("off").click()
    assert taus() == [0, 0]
    expect(ui.sidebar(".oricache-setup")).to_have_text([re.compile(f"^{LAST_RUN} · draft")] * 2)
    editor.page.screenshot(path=SCREENSHOTS / f"sidebar-{renderer}.png")


def widget_values(editor):
    workflow = editor.exported()[0]
    graphs = [workflow, *workflow.get("definitions", {}).get("subgraphs", [])]
    return {node["id"]: node.get("widgets_values") or [] for graph in graphs for node in graph["nodes"]}


def sampled(server):
    return (server.base / "server.log").read_text(errors="replace").count("OriCache on")


def test_check_measures_two_real_runs_and_reuses_the_uncached_one(editor, ui, server, renderer):
    editor.replace(demo_workflow())
    editor.set_widgets("EmptySD3LatentImage", width=64, height=64, batch_size=1)
    editor.set_widgets("KSampler", seed=ui.seed(), steps=12, control_after_generate="randomize")
    editor.set_widgets("CLIPTextEncode", text="a {red|green|blue|yellow} {ring|square}")
    editor.js("find('SaveImage').widgets[0].value = 'checked'")
    editor.look_at(PATCH)

    def shown():
        """The uncached picture and the cached one, after checking the figure given for them."""
        expect(ui.dialog(".oricache-times")).to_contain_text(
            re.compile(r"original took .* sped-up run .* s: [\d.]+× as")
        )
        names = [
            re.search("filename=([^&]+)", ui.dialog(f"img.{side}").get_attribute("src"))[1]
            for side in ("uncached", "cached")
        ]
        pictures = [Image.open(server.base / "output" / name) for name in names]
        psnr = peak_signal_noise_ratio(*map(np.array, pictures))
        expect(ui.dialog(".oricache-closeness")).to_have_text(re.compile(rf"[A-Z].* \({psnr:.1f} dB\)\."))
        return pictures

    before, runs = widget_values(editor), sampled(server)
    ui.click("Check")
    uncached, balanced = shown()
    assert ui.dialog("img.cached").bounding_box()["width"] == 64
    ui.dialog(".oricache-wipe input").fill("20")
    assert "20%" in ui.dialog("img.cached").evaluate("picture => getComputedStyle(picture).clipPath")
    editor.page.screenshot(path=SCREENSHOTS / f"check-{renderer}.png")
    assert widget_values(editor) == before

    ui.dialog("button").get_by_text("draft").click()
    same, draft = shown()
    assert same.filename == uncached.filename and sampled(server) == runs + 3 and ui.inputs()["tau"] == 6
    ui.dialog("button").get_by_text("Close").click()
    ui.expect_last_run("draft")
    for picture, settings in ((uncached, (1.5, True)), (balanced, (1.5, False)), (draft, (6, False))):
        ran = json.loads(picture.text["prompt"])
        editor.replace(json.loads(picture.text["workflow"]))
        assert ui.inputs() == inputs_of(ran, PATCH) and (ui.inputs()["tau"], ui.inputs()["calibrate"]) == settings
        assert ui.inputs("KSampler") == inputs_of(ran, "KSampler")


def with_clip(editor, ui, **script):
    """The scripted graph, in a subgraph, saving a video with sound."""
    ui.load(script=script)
    editor.js(
        """const [clip, video, save] = ['ScriptedClip', 'CreateVideo', 'SaveVideo'].map((type) => add(type));
        set(clip, 'frames', 16);
        set(video, 'fps', 8);
        wire(find(it[1]), clip, 'samples');
        wire(clip, video, 'images');
        clip.connect(1, video, video.findInputSlot('audio'));
        wire(video, save, 'video');
        app.rootGraph.convertToSubgraph(new Set([find(it[0])]));
        remember()""",
        [PATCH, SCRIPTED],
    )


def test_check_plays_videos_in_step_with_either_sound_and_offers_a_profile(editor, ui, server):
    with_clip(editor, ui, prompt="unusual")
    editor.js(
        """const first = add(it);
        set(first, 'prompt', 'unusual');
        wire(find('UNETLoader'), first, 'model');
        wire(first, find(it), 'after')""",
        SCRIPTED,
    )
    editor.command("OriCache.SpeedUp")
    editor.command("OriCache.Check")
    closeness = ui.dialog(".oricache-closeness")
    expect(closeness).to_contain_text("Very different")
    # The uncached clip is at level 1, and the cached one at 10/28.
    assert [float(level) for level in re.findall(r"([\d.]+) dB", closeness.inner_text())] == pytest.approx(
        [3.84] * 2, abs=0.2
    )
    state = "all => all.map(({ currentTime, muted }) => [currentTime, muted])"
    ui.dialog("button").get_by_text("Play").click()
    editor.page.wait_for_function(
        "[...document.querySelectorAll('dialog video')].every((one) => one.currentTime > 0.2)"
    )
    ui.dialog("button").get_by_text("Hear original").click()
    ui.dialog("button").get_by_text("Pause").click()
    editor.page.wait_for_function(
        """() => {
            const [a, b] = document.querySelectorAll('dialog video');
            return Math.abs(a.currentTime - b.currentTime) < 0.01;
        }"""
    )
    assert [muted for _, muted in ui.dialog("video").evaluate_all(state)] == [False, True]

    runs = sampled(server)
    assert ui.inputs()["profile"] == ""
    ui.dialog("button").get_by_text("Use the measured profile").click()
    expect(ui.dialog(".oricache-times")).to_be_visible()
    prompt = editor.exported()[1]
    patches = [prompt[key]["inputs"] for key in ids_of(prompt, PATCH)]
    assert [(one["profile"][:11], one["calibrate"]) for one in patches] == [("oricache-1-", False)] * 2
    expect(ui.dialog(".oricache-offer")).to_have_count(0)
    assert sampled(server) == runs + 2  # each stage once, as the uncached run is reused


def test_check_runs_the_original_again_only_once_an_input_file_is_replaced(editor, ui, server):
    ui.load()
    editor.js(
        """const [load, wait, clip, preview] = it.map((type) => add(type));
        set(load, 'image', 'replaced.png');
        wire(load, wait, 'after');
        wire(wait, find('ScriptedSampler'), 'after');
        wire(find('ScriptedSampler'), clip, 'samples');
        wire(clip, preview, 'images')""",
        ["LoadImage", "ScriptedWait", "ScriptedClip", "PreviewImage"],
    )
    for colour, preset, runs in (("red", "quality", 2), ("red", "fast", 1), ("blue", "draft", 2)):
        Image.new("RGB", (8, 8), colour).save(server.base / "input" / "replaced.png")
        before = sampled(server)
        ui.click(preset)
        ui.click("Check")
        ui.dialog("button").get_by_text("Close").click()
        assert sampled(server) == before + runs


def test_a_cancelled_or_failed_check_leaves_the_graph_as_it_was(editor, ui, hold):
    with_clip(editor, ui, control_after_generate="increment")
    before, release = widget_values(editor), hold("step 5")
    editor.command("OriCache.Check")
    expect(ui.sidebar(".oricache-caveat")).to_have_text("This is Check's run of the original.")
    with editor.page.expect_response("**/interrupt"):
        ui.sidebar("button").get_by_text("Cancel").click()
    release()
    expect(ui.toast).to_contain_text("The check was cancelled.")
    assert widget_values(editor) == before

    editor.set_widgets(SCRIPTED, prompt="fail")
    before = widget_values(editor)
    ui.sidebar("button").get_by_text("Check").click()
    expect(ui.toast).to_contain_text("ScriptedSampler failed: The script failed.")
    assert widget_values(editor) == before and not ui.dialog("button").count()
