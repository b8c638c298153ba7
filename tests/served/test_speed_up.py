"""Speed up with other packs' nodes in the real editor, and with no editor at all."""

import json
import re

import pytest
import workflow_files
from environment import ROOT
from panel_kit import EMPTY, PATCH, SCRIPTED, Panels
from PIL import Image
from playwright.sync_api import expect
from served_kit import demo_workflow, ids_of, inputs_of

pytestmark = pytest.mark.xdist_group("server")

PIPE, SETTINGS = "OriCachePatchPipe", "/oricache/settings"
SCREENSHOTS = ROOT / "output" / "screenshots"
# While Run is under way, each Broadcaster feeds the unwired inputs of its type, in nodes whose title has its own.
BROADCASTING = """
const { queuePrompt, graphToPrompt } = app;
let running = 0;
app.queuePrompt = async (...args) => {
    running++;
    try { return await queuePrompt.apply(app, args) } finally { running-- }
};
window.broadcastPrompt = async () => {
    const made = await graphToPrompt.call(app);
    for (const sender of app.rootGraph.nodes.filter((node) => node.type === 'Broadcaster')) {
        const link = made.output[sender.id].inputs.anything;
        const { type } = app.rootGraph.getNodeById(link[0]).outputs[link[1]];
        for (const node of app.rootGraph.nodes.filter((one) => one.title.includes(sender.properties.to ?? ''))) {
            const open = node.inputs.filter((input) => input.type === type && input.link == null);
            for (const { name } of open) made.output[node.id].inputs[name] = link;
        }
    }
    return made;
};
app.graphToPrompt = (...args) => (running ? broadcastPrompt() : graphToPrompt.apply(app, args));
window.announced = false;
app.api.addEventListener('promptQueueing', () => { window.announced = true }, { once: true });
window.stopBroadcasting = () => Object.assign(app, { queuePrompt, graphToPrompt });
"""


@pytest.fixture
def plain(schemas):
    """The demo's graph, with nothing of ours."""
    prompt = workflow_files.to_prompt(demo_workflow(), schemas)
    inputs_of(prompt, "EmptySD3LatentImage").update(width=64, height=64, batch_size=1)
    inputs_of(prompt, "KSampler").update(model=inputs_of(prompt, PATCH)["model"], steps=12, seed=Panels.seed())
    return {key: node for key, node in prompt.items() if "OriCache" not in node["class_type"]}


@pytest.fixture
def settings(server):
    yield lambda preset: server.call(SETTINGS, {"every_prompt": preset})
    server.call(SETTINGS, {"every_prompt": "off"})


def posted(server, prompt, **extra):
    """The prompt's entry in the history, and its report."""
    key = server.call("/prompt", {"prompt": prompt, "extra_data": extra})["prompt_id"]
    return server.wait(key), server.call(f"/oricache/prompts/{key}/report")


def test_a_prompt_asks_for_a_preset_and_its_counts_and_saved_file_say_what_ran(server, plain):
    computed, entries = [], []
    for preset in ("balanced", "draft", "draft"):
        entry, report = posted(server, plain, oricache=preset)
        assert (report["status"], {run["preset"] for run in report["runs"]}) == ("finished", {preset})
        entries.append(entry)
        computed.append(report["total"]["computed"] / report["total"]["evaluations"])
    assert 1 > computed[0] > computed[1] == computed[2]
    assert ids_of(plain, "KSampler")[0] in dict(entry["status"]["messages"])["execution_cached"]["nodes"]
    saved = server.path_of(entries[1]["outputs"][ids_of(plain, "SaveImage")[0]]["images"][0])
    ran = json.loads(Image.open(saved).text["prompt"])
    assert ran[inputs_of(ran, "KSampler")["model"][0]]["inputs"]["tau"] == 6
    with pytest.raises(RuntimeError, match="no such prompt"):
        server.call("/oricache/prompts/unknown/report")


def test_the_setting_serves_every_prompt_that_does_not_decline(server, plain, settings):
    assert server.call(SETTINGS) == {"every_prompt": "off"}
    assert settings("fast") == server.call(SETTINGS) == {"every_prompt": "fast"}
    assert {run["preset"] for run in posted(server, plain)[1]["runs"]} == {"fast"}
    entry, report = posted(server, plain, oricache="off")
    assert entry["prompt"][2].keys() == plain.keys() and report["runs"] == []


@pytest.mark.parametrize("name", ["turbo", "", 3, True, ["fast"]])
def test_an_unknown_preset_is_refused_with_the_real_ones(server, plain, settings, name):
    for ask in (settings, lambda preset: posted(server, plain, oricache=preset)):
        with pytest.raises(RuntimeError, match=r"not a preset.*off, quality, balanced, fast, draft"):
            ask(name)
    with pytest.raises(RuntimeError, match="not JSON with every_prompt"):
        server.call(SETTINGS, name)
    assert server.call(SETTINGS) == {"every_prompt": "off"}


def build(editor, body):
    editor.replace(EMPTY)
    editor.edit(f"const load = add('UNETLoader', [-400, 0]); set(load, 'unet_name', 'flux.safetensors'); {body}")


def speed_up(editor, ui, said):
    editor.command("OriCache.SpeedUp")
    expect(ui.toast).to_contain_text(said)


@pytest.mark.newest_only
def test_a_pipe_is_sped_up_set_by_the_panel_switched_on_again_and_restored(editor, ui, renderer):
    build(
        editor,
        """const [pipe, settings] = [add('DictLoader', [-400, 200]), add('DictSettings', [-100, 200])];
        const render = add('DictRender', [700, 200]);
        wire(pipe, settings, 'pipe');
        wire(settings, render, 'pipe');
        set(settings, 'steps', 20)""",
    )
    before = editor.exported()[1]
    speed_up(editor, ui, "Sped up 1 sampler")
    assert editor.js("return find(it).outputs[0].type", PIPE) == "PIPE_LINE"
    editor.look_at(PIPE)
    ui.sidebar("button").get_by_text("fast", exact=True).click()
    editor.run()
    ui.expect_last_run("fast")
    expect(ui.own(".oricache-wiring")).to_have_count(0)
    editor.page.screenshot(path=SCREENSHOTS / f"pipe-{renderer}.png")

    ui.sidebar("button").get_by_text("off", exact=True).click()
    assert ui.inputs(PIPE)["tau"] == 0
    editor.command("OriCache.SpeedUp")
    assert ui.inputs(PIPE)["tau"] == 1.5
    expect(ui.toast).not_to_contain_text("already")
    editor.command("OriCache.Remove")
    assert editor.exported()[1] == before


@pytest.mark.newest_only
def test_a_pipe_without_a_model_shows_its_note(editor, ui):
    build(
        editor,
        f"""const [text, patch, show] = ['PrimitiveString', '{PIPE}', 'PreviewAny'].map((type) => add(type));
        wire(text, patch, 'pipe');
        wire(patch, show, 'source')""",
    )
    editor.look_at(PIPE)
    editor.run()
    expect(ui.own(".oricache-wiring")).to_contain_text("no model in this pipe")


@pytest.mark.newest_only
@pytest.mark.parametrize("to", ["", "Scripted"], ids=["to all", "by title"])
def test_a_broadcast_model_is_sped_up_and_restored(editor, ui, server, request, to):
    editor.js(BROADCASTING)
    request.addfinalizer(lambda: editor.js("stopBroadcasting()"))
    build(
        editor,
        f"""const [sender, sampler] = [add('Broadcaster', [-400, 200]), add('{SCRIPTED}', [600, 0])];
        sender.properties.to = '{to}';
        wire(load, sender, 'anything');
        wire(sampler, add('Keep', [900, 0]), 'anything');
        set(sampler, 'seed', {ui.seed()});
        set(sampler, 'control_after_generate', 'randomize')""",
    )
    before, jobs = editor.exported()[1], server.call("/history").keys()
    speed_up(editor, ui, "Sped up 1 sampler")
    assert ("model" in ui.inputs()) == bool(to)  # it gets a wire only if the broadcast does not reach it
    assert not editor.js("return Object.hasOwn(app.api, 'dispatchCustomEvent') || window.announced")
    editor.command("OriCache.Remove")
    assert editor.exported()[1] == before and server.call("/history").keys() == jobs
    editor.command("Comfy.Undo")
    editor.command("Comfy.Undo")
    assert editor.exported()[1] == before

    editor.command("OriCache.SpeedUp")
    editor.run()
    expect(ui.sidebar(".oricache-total")).to_contain_text("10 of 28 steps computed")


@pytest.mark.newest_only
def test_counts_are_of_samplers_and_too_few_steps_are_named_at_once(editor, ui):
    build(
        editor,
        """const [first, second] = [add('ChainSampler', [400, 0]), add('ChainSampler', [800, 0])];
        const [guider, looping] = [add('BasicGuider', [400, 600]), add('LoopingSampler', [800, 600])];
        const [inner, bypassed] = [add('KSampler', [400, 1200]), add('KSampler', [400, 1800])];
        for (const node of [first, guider, looping, inner, bypassed]) wire(load, node, 'model');
        wire(first, second, 'latent');
        wire(guider, looping, 'guider');
        bypassed.mode = 4;
        const { subgraph } = app.rootGraph.convertToSubgraph(new Set([inner]));
        load.connect(0, add(subgraph.id, [800, 1200]), 0)""",
    )
    speed_up(editor, ui, "Sped up 5 samplers, and 1 more for when they are on")
    expect(ui.toast).not_to_contain_text("not sped up")
    assert len(ids_of(editor.exported()[1], PATCH)) == 6  # the last for the bypassed sampler

    build(
        editor,
        """for (const [title, first, last] of [['High', 0, 2], ['Low', 2, 4]]) {
            const sampler = Object.assign(add('KSamplerAdvanced', [400, first * 300]), { title });
            wire(load, sampler, 'model');
            Object.entries({ steps: 4, start_at_step: first, end_at_step: last }).forEach((to) => set(sampler, ...to));
        }""",
    )
    speed_up(editor, ui, re.compile("too few steps to skip.*High runs 2 steps.*Low runs 2 steps", re.S))


@pytest.mark.newest_only
def test_the_setting_shows_in_the_panel_and_the_settings_however_it_was_changed(editor, ui, server, settings):
    build(
        editor,
        f"""const sampler = add('{SCRIPTED}', [100, 0]);
        set(sampler, 'seed', {ui.seed()});
        wire(load, sampler, 'model');
        wire(sampler, add('Keep', [500, 0]), 'anything')""",
    )
    ui.open_sidebar()
    expect(ui.sidebar(".oricache-other")).to_contain_text("is not sped up")
    with editor.page.expect_response(f"**{SETTINGS}"):
        ui.sidebar("select").select_option("draft")
    assert server.call(SETTINGS) == {"every_prompt": "draft"}
    expect(ui.sidebar(".oricache-other")).to_contain_text("has no run to show yet")
    editor.run()
    expect(ui.sidebar(".oricache-setup")).to_contain_text("draft")

    settings("quality")
    expect(ui.sidebar("select")).to_have_value("quality")
    editor.command("Comfy.ShowSettingsDialog")
    dialog = editor.page.get_by_role("dialog")
    dialog.get_by_text("OriCache", exact=True).click()
    expect(dialog.locator(".oricache-menu")).to_have_value("quality")
    dialog.locator(".oricache-menu").select_option("off")
    expect(ui.sidebar("select")).to_have_value("off")
    editor.page.screenshot(path=SCREENSHOTS / "every-prompt.png")
    editor.page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
