"""The real editor in headless Chromium. Screenshots go to output/screenshots."""

import itertools
import re

import pytest
import workflow_files
from environment import ROOT
from panel_kit import EMPTY, LAST_RUN, PATCH, REPORT, SCRIPTED, VIDEO, pattern_of
from playwright.sync_api import expect
from served_kit import FROZEN, SHIPPED, demo_workflow, ids_of, reported_runs

pytestmark = [pytest.mark.newest_only, pytest.mark.xdist_group("server")]

MARKUP = '<img src=x onerror="window.hacked=1"><b>bold</b>'
CONTRAST = """text => {
    const paint = document.createElement('canvas').getContext('2d');
    const luminance = (colour) => {
        paint.fillStyle = colour;
        paint.fillRect(0, 0, 1, 1);
        const linear = [...paint.getImageData(0, 0, 1, 1).data].map((one) => ((one / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
    };
    const box = getComputedStyle(text.closest('.oricache-box'));
    const ratio = luminance(getComputedStyle(text).color) / luminance(box.backgroundColor);
    return Math.max(ratio, 1 / ratio);
}"""


UNFOLD = """
await new Promise(requestAnimationFrame);
for (const { widgets } of [...app.rootGraph.nodes]) {
    const buttons = widgets?.find(({ name }) => name === 'oricache_panel')?.element.querySelectorAll('button') ?? [];
    [...buttons].find((one) => one.textContent === 'More settings')?.click();
}
for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
if (!app.rootGraph.nodes.some((node) => node.showAdvanced)) throw Error('nothing was unfolded')
"""


def assert_apart(editor, word=""):
    boxes = editor.js("return app.rootGraph.nodes.map(({ type, pos, size }) => [type, ...pos, ...size])")
    for (a, ax, ay, aw, ah), (b, bx, by, bw, bh) in itertools.combinations(boxes, 2):
        apart = ax + aw < bx or bx + bw < ax or ay + ah + 30 < by or by + bh + 30 < ay
        assert apart or word not in a + b, f"{a} ({aw} by {ah}) overlaps {b} ({bw} by {bh})"


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_workflow_opens_whole(unused_editor, schemas, path):
    editor, workflow = unused_editor, workflow_files.read(path)
    editor.replace(workflow, openSource="template")
    assert (
        editor.js("return app.rootGraph.nodes.filter((node) => !(node.type in LiteGraph.registered_node_types)).length")
        == 0
    )
    saved, prompt = editor.exported()
    assert sorted(link[:3] for link in saved["links"]) == sorted(link[:3] for link in workflow["links"])
    assert prompt == workflow_files.to_prompt(workflow, schemas)
    assert editor.js("return app.canvas.ds.scale") > 8 / 14  # or no text is drawn
    assert_apart(editor)
    editor.js(UNFOLD)
    assert_apart(editor)
    assert not editor.errors


@pytest.mark.parametrize("name", ["FLUX.1-dev", "MiniMax H3", "Wan 2.2"])
def test_a_templates_patch_node_unfolds_clear_of_the_node_below(editor, ui, renderer, name):
    """The Vue renderer's widgets are taller."""
    editor.load(workflow_files.read(ROOT / "workflows" / f"OriCache {name}.json"))
    editor.look_at(PATCH)
    if renderer == "vue":
        node = editor.page.locator(f"""[data-node-id="{editor.js("return find(it).id", PATCH)}"]""")
        node.get_by_text("Show advanced").click()
    else:
        editor.js(UNFOLD)
    expect(ui.presets.filter(has_text="paper 1.5").first).to_be_visible()
    height = node.bounding_box()["height"] if renderer == "vue" else editor.js("return find(it).size[1] + 30", PATCH)
    column = editor.js(
        "return app.rootGraph.nodes.filter(({ pos }) => pos[0] === find(it).pos[0]).map(({ pos }) => pos[1])", PATCH
    )
    top, below, *_ = sorted(column)
    assert top + height < below


def test_released_workflows_keep_their_layout(unused_editor):
    for path in FROZEN:
        unused_editor.replace(workflow := workflow_files.read(path))
        saved = {str(node["id"]): node["size"][0] for node in workflow["nodes"] if "Cache" in node["type"]}
        widths = dict(unused_editor.js("return app.rootGraph.nodes.map(({ id, size }) => [String(id), size[0]])"))
        assert saved.items() <= widths.items(), path.stem
        assert_apart(unused_editor, "OriCache")


def test_released_workflows_keep_their_values(editor):
    for path in FROZEN:
        editor.replace(workflow_files.read(path))
        now = editor.exported()[1]
        for key, node in workflow_files.read(path.with_suffix(".api.json")).items():
            assert "Cache" not in node["class_type"] or node["inputs"].items() <= now[key]["inputs"].items()


@pytest.mark.parametrize(
    ("name", "kind", "knob", "fast"), [("pictures", PATCH, "tau", 3), ("video", VIDEO, "delta", 0.2)]
)
def test_presets_and_timeline(editor, ui, renderer, name, kind, knob, fast):
    editor.replace(demo_workflow(name))
    editor.set_widgets("EmptySD3LatentImage" if kind == PATCH else VIDEO, batch_size=1, seconds=2.4)
    editor.js("app.rootGraph.nodes.filter((node) => node.type.startsWith('Save')).forEach((node) => node.mode = 2)")
    editor.look_at(kind)
    ui.click("fast")
    assert ui.inputs(kind).items() >= {knob: fast, "method": "tuned"}.items()
    expect(ui.lit).to_have_text("fast")
    (run,) = ui.run()
    expect(ui.own(".oricache-headline")).to_have_text(run["headline"])
    ui.expect_last_run("fast")
    assert run["preset"] == "fast"
    assert ", and saved about " in run["headline"] and ui.rows() == pattern_of(run)
    assert ui.bar_count() == sum(step["miss"] is not None for step in run["steps"]) > 0
    expect(ui.own(".oricache-legend")).to_contain_text(re.compile("Taller bars: harder to predict.*dashed line"))
    blue = ui.own(".oricache-steps .computed").first.evaluate("path => getComputedStyle(path).fill")
    expect(ui.own(".oricache-key.computed")).to_have_css("background-color", blue)
    assert f"of {run['evaluations']} steps computed" in run["headline"]
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"{name}-{renderer}.png")


def test_a_warning_is_legible_in_both_themes(editor, ui):
    ui.load()
    editor.edit("find(it).disconnectOutput(0)", PATCH)
    box = ui.own(".oricache-box")
    for theme in ("light", "dark"):
        before = box.evaluate("box => getComputedStyle(box).backgroundColor")
        editor.setting("Comfy.ColorPalette", theme)
        expect(box).not_to_have_css("background-color", before)
        assert ui.own(".oricache-wiring").evaluate(CONTRAST) >= 4.5


@pytest.mark.every_editor
def test_all_but_three_widgets_and_four_presets_are_folded_away(editor, ui, renderer):
    def shown():
        if renderer == "classic":
            return editor.js("return find(it).widgets.filter((w) => find(it).isWidgetVisible(w)).length - 1", PATCH)
        return editor.page.locator('[data-node-id="2"] .lg-node-widget').count() - 1

    ui.load()
    expect(ui.presets).to_have_text(["quality", "balanced", "fast", "draft"])
    assert shown() == 3
    unfold = editor.page.locator('[data-node-id="2"]').get_by_text("Show advanced")
    unfold.click() if renderer == "vue" else ui.click("More settings")
    ui.click("paper 1.5")
    assert shown() == 11 and ui.inputs().items() >= {"method": "paper", "cache_order": 0}.items()
    fold = editor.page.locator('[data-node-id="2"]').get_by_text("Hide advanced")
    fold.click() if renderer == "vue" else ui.click("Fewer settings")
    expect(ui.own(".oricache-folded")).to_have_text("Also set: method")


def test_a_search_for_cache_finds_the_patch_node_first(editor, ui):
    editor.replace(EMPTY)
    editor.js("app.extensionManager.command.execute('Workspace.SearchBox.Toggle')")
    editor.page.locator("[role=dialog] input").first.fill("cache")
    expect(editor.page.get_by_role("option").first).to_contain_text("OriCache Patch Model")
    editor.page.keyboard.press("Escape")
    expect(editor.page.get_by_role("option")).to_have_count(0)


def test_a_node_says_when_it_does_nothing_or_a_sampler_goes_without(editor, ui):
    ui.load()
    editor.edit(
        "const later = add(it[0]); wire(find(it[0]), later, 'model'); wire(later, find(it[1]), 'model')",
        [PATCH, SCRIPTED],
    )
    expect(ui.own(".oricache-wiring")).to_contain_text("A later Patch Model overrides this one")
    editor.edit(
        """app.rootGraph.remove(app.rootGraph.nodes.at(-1));
        const toggle = add('ComfySwitchNode');
        wire(find(it[0]), toggle, 'on_true');
        wire(find('UNETLoader'), toggle, 'on_false');
        wire(toggle, find(it[1]), 'model');
        set(toggle, 'switch', false)""",
        [PATCH, SCRIPTED],
    )
    expect(ui.own(".oricache-wiring")).to_have_count(0)
    assert ui.run() == []
    expect(ui.own(".oricache-wiring")).to_contain_text("Not sped up: ScriptedSampler.")
    editor.set_widgets("ComfySwitchNode", switch=True)
    ui.run()
    expect(ui.own(".oricache-wiring")).to_have_count(0)
    for _ in range(2):
        editor.edit("wire(find('UNETLoader'), Object.assign(add(it), { title: 'Low' }), 'model')", SCRIPTED)
    expect(ui.own(".oricache-wiring")).to_contain_text("Not sped up: Low (1), Low (2).")


def test_text_that_is_no_profile_is_refused_and_not_called_one(editor, ui, server):
    ui.load(profile="hello")
    expect(ui.own(".oricache-folded")).to_have_text("Also set: profile")
    kind, error = server.wait(server.queue(editor.exported()[1]))["status"]["messages"][-1]
    assert kind == "execution_error" and "profile" in error["exception_message"]
    expect(ui.own(".oricache-run")).to_have_count(0)


def test_a_long_report_scrolls_and_outlasts_a_run_of_another(editor, ui):
    ui.load(script={"steps": 600})
    editor.js("wire(find(it[0]), add(it[1], [820, 0]), 'samples')", [SCRIPTED, REPORT])
    editor.run()
    expect(ui.report(".oricache-headline")).to_have_count(2)
    box = ui.report(".oricache-box").first
    box.hover()
    editor.page.mouse.wheel(0, 120)
    editor.page.wait_for_function("box => box.scrollTop > 0", arg=box.element_handle())
    assert editor.js("return app.canvas.ds.scale") == 1

    editor.set_widgets(SCRIPTED, steps=9)
    ui.queue(lambda: editor.js("await app.queuePrompt(0, 1, ['4'])"))
    for steps in (9, 600):
        expect(ui.report(".oricache-headline").filter(has_text=f"of {steps} steps")).to_have_count(1)


def test_a_sampler_of_one_step_at_a_time_gets_one_line(editor, ui):
    ui.load(script={"steps": 37, "prompt": "stepwise"})
    assert len(ui.run()) == 37
    for panel in (ui.own, ui.report):
        expect(panel(".oricache-headline")).to_contain_text("sampled as 37 separate runs")


def test_presets_and_runs_follow_edits_and_undo(editor, ui):
    ui.load(start_percent=0.5)
    expect(ui.lit).to_have_count(0)
    ui.click("draft")
    assert ui.inputs().items() >= {"tau": 6, "start_percent": 0}.items()
    ui.run()
    ui.expect_last_run("draft")

    editor.page.keyboard.press("Control+z")
    expect(ui.lit).to_have_count(0)
    ui.expect_last_run("draft")
    ui.click("fast")
    assert ui.inputs()["tau"] == 3
    ui.run()
    ui.expect_last_run("fast")


@pytest.mark.every_editor
def test_presets_when_pasted_wired_and_in_a_subgraph(editor, ui):
    ui.load(script={"control_after_generate": "increment"})
    ui.click("draft")
    editor.js(
        """app.canvas.copyToClipboard([find(it)]);
        app.canvas.pasteFromClipboard({ position: [820, 0] })""",
        PATCH,
    )
    expect(ui.lit).to_have_text(["draft", "draft"])
    editor.edit(
        """app.rootGraph.remove(app.rootGraph.nodes.findLast((node) => node.type === it));
        const number = app.rootGraph.add(LiteGraph.createNode('PrimitiveFloat'));
        number.pos = [-400, 300];
        number.widgets[0].value = 2.5;
        wire(number, find(it), 'tau')""",
        PATCH,
    )
    expect(ui.lit).to_have_count(0)
    expect(ui.presets.first).to_be_disabled()

    editor.js("app.rootGraph.convertToSubgraph(new Set(it.map((type) => find(type))))", [PATCH, SCRIPTED])
    (run,) = ui.run()
    editor.js(
        "const outer = app.rootGraph.nodes.find((one) => one.subgraph); app.canvas.openSubgraph(outer.subgraph, outer)"
    )
    expect(ui.own(".oricache-headline")).to_have_text(run["headline"])
    expect(ui.own(".oricache-setup")).to_contain_text("τ 2.5")
    expect(ui.presets.first).to_be_disabled()
    editor.edit(
        """const node = app.canvas.graph.nodes.find((one) => one.type === it);
        node.disconnectInput(node.findInputSlot('tau'))""",
        PATCH,
    )
    expect(ui.lit).to_have_text("draft")


def test_a_dropped_picture_keeps_the_values(editor, ui, server, renderer):
    values = {
        "tau": 0.35, "cache_order": 3, "alpha": 0.25, "method": "paper", "score": "magnitude", "start_percent": 0.1,
        "end_percent": 0.9, "max_consecutive_skips": 4, "cache_storage": "cpu", "calibrate": False, "profile": "",
    }  # fmt: skip
    ui.load(**values)
    editor.js(
        """const [picture, save] = ['EmptyImage', 'SaveImage']
            .map((type) => app.rootGraph.add(LiteGraph.createNode(type)));
        picture.pos = save.pos = [1300, 0];
        picture.connect(0, save, 0);
        save.widgets[0].value = it""",
        renderer,
    )
    outputs = editor.run()
    saved, prompt = editor.exported()
    assert next(node for node in saved["nodes"] if node["type"] == PATCH)["widgets_values"] == list(values.values())

    ui.drop(server.path_of(outputs[ids_of(prompt, "SaveImage")[0]]["images"][0]))
    assert editor.exported()[1] == prompt
    editor.set_widgets(PATCH, tau=4)
    ui.run()
    ui.expect_last_run("τ 4, method paper, cache order 3, .*")


def test_a_batch_behind_a_cached_sampler_keeps_its_rows_and_the_report_totals_them(editor, ui):
    ui.load()
    editor.js(
        """const [between, second] = ['LatentMultiply', it[0]]
            .map((type) => app.rootGraph.add(LiteGraph.createNode(type)));
        between.pos = second.pos = [820, 0];
        second.title = it[1];
        second.widgets.find((widget) => widget.name === 'steps').value = 12;
        second.widgets.find((widget) => widget.name === 'control_after_generate').value = 'increment';
        find('OriCachePatchModel').connect(0, second, 0);
        find(it[0]).connect(0, between, 0);
        wire(between, second, 'after');
        second.connect(0, find('OriCacheReport'), 0);
        await app.queuePrompt(0, 3)""",
        [SCRIPTED, MARKUP],
    )
    assert [run["evaluations"] for run in ui.run()] == [28, 12]
    expect(ui.own(".oricache-run")).to_contain_text(["reused since", MARKUP])
    expect(ui.own(".oricache-headline")).to_contain_text(["of 28 steps", "of 12 steps"])
    expect(ui.report(".oricache-lead")).to_contain_text(re.compile(f"^{LAST_RUN}.Total of 2.* 14 of 40 steps", re.S))
    expect(ui.report(".oricache-details").first).to_contain_text("Skipped: 2-3, 5-6")
    assert editor.page.locator(".oricache img, .oricache b").count() == 0
    assert not editor.js("return window.hacked")


def test_a_run_fills_in_live_and_shows_wherever_its_workflow_is_opened(editor, ui, server, hold):
    ui.load()
    release = hold("step 10")
    saved, prompt = editor.exported()
    prompt_id = server.queue(prompt, saved)  # as from a browser that has since been closed
    expect(ui.own(".oricache-headline")).to_contain_text("Step 10 of 28")
    assert ui.bar_count() == 3  # each sent with the step after it
    editor.replace(saved)  # with another id
    ui.open_sidebar()
    expect(ui.sidebar(".oricache-run")).to_contain_text(re.compile("Running for another workflow.*Step 10 of 28"))
    expect(ui.own(".oricache-lead")).to_contain_text("Run the graph")
    ui.open_sidebar()
    editor.js("await app.loadGraphData(it, true, true, openTab())", saved)
    expect(ui.own(".oricache-headline")).to_contain_text("Step 10 of 28")
    assert ui.rows() == [([True, False, False] * 4)[:10] + [False] * 18]

    editor.page.route("**/oricache/workflows/*", lambda route: route.abort())
    editor.js("app.api.dispatchCustomEvent('reconnecting')")
    expect(ui.own(".oricache-headline")).to_have_text("The connection was lost")
    editor.page.unroute_all()
    editor.js("app.api.dispatchCustomEvent('reconnected')")
    expect(ui.own(".oricache-headline")).to_contain_text("Step 10 of 28")
    editor.errors[:] = [error for error in editor.errors if "net::ERR_FAILED" not in error]
    release()
    (run,) = reported_runs(server.wait(prompt_id)["outputs"], "4")
    expect(ui.report(".oricache-headline")).to_have_text(run["headline"])
    assert ui.rows() == pattern_of(run)


@pytest.mark.parametrize("steps", [4, 150, 1000])
def test_every_step_shows_at_any_length(editor, ui, renderer, steps):
    ui.load(script={"steps": steps}, method="paper")
    (run,) = ui.run()
    expect(ui.own(".oricache-headline")).to_have_text(run["headline"])
    if steps <= 150:
        assert ui.rows() == pattern_of(run) and ui.bar_count() == steps
    assert ui.filled_share() == pytest.approx(run["computed"] / steps, abs=0.05)
    assert ("Z" in ui.own("path.skipped").get_attribute("d")) == (steps == 4)  # an outline would fill a narrow box
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"steps-{steps}-{renderer}.png")


def test_a_hundred_sections_are_in_playback_order_and_an_update_redraws_one(editor, ui, renderer, hold):
    ui.load(script={"steps": 25, "sections": 100, "prompt": MARKUP})
    hold("step 2400")
    prompt_id = ui.queue()
    expect(ui.own(".oricache-headline")).to_contain_text("Step 2400 of 2500")
    assert [any(row) for row in ui.rows()] == [False] * 3 + [True] * 96 + [False]  # the last was restored
    expect(ui.own(".oricache-prompt")).to_have_text([MARKUP, "later"])
    assert ui.update(prompt_id, section=97, count=5) == 1
    assert any(ui.rows()[2])
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"sections-{renderer}.png")


@pytest.mark.every_editor
def test_new_nodes_fit_their_panels_and_help(editor, ui, renderer):
    editor.replace(EMPTY)
    editor.js(
        """it.forEach((type, i) => app.rootGraph.add(Object.assign(LiteGraph.createNode(type), { pos: [400 * i, 0] })));
        app.canvas.selectItems([find(it[0])])""",
        [PATCH, REPORT],
    )
    editor.look_at(PATCH)
    expect(ui.report(".oricache-lead")).to_contain_text("The report appears here")
    assert ui.report(".oricache-box").bounding_box()["width"] > 300
    fits = "all => all.every((one) => one.scrollWidth <= one.clientWidth && one.scrollHeight <= one.clientHeight)"
    assert editor.page.locator(".oricache:visible, .oricache-button:visible").evaluate_all(fits)

    editor.page.get_by_role("button", name="Toggle properties panel").click()
    side = editor.page.get_by_test_id("properties-panel")
    expect(side).to_contain_text("cache order")
    expect(side).not_to_contain_text("oricache_panel")
    assert editor.js("return find(it).widgets.at(-1).width", PATCH) is None
    side.get_by_role("tab", name="Info").click()
    expect(side).to_contain_text("The timeline")
    assert side.locator(".markdown-content, .markdown-content > *").evaluate_all(
        "all => all.every((one) => one.scrollWidth <= one.clientWidth)"
    )
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"new-{renderer}.png")
    side.get_by_role("button", name="Toggle properties panel").click()
    editor.errors[:] = [
        error for error in editor.errors if "/en.md" not in error
    ]  # the editor tries a translation first


def test_compare_shows_its_sheet_and_samples_once(editor, ui, server, renderer):
    editor.replace(demo_workflow())
    editor.set_widgets("EmptySD3LatentImage", width=32, height=32, batch_size=1)
    editor.js(
        """const [compare, sampler] = [app.rootGraph.add(LiteGraph.createNode(it)), find('KSampler')];
        compare.pos = [2200, 0];
        for (const name of ['positive', 'negative', 'latent_image']) {
            wire(sampler.getInputNode(sampler.findInputSlot(name)), compare, name);
        }
        wire(find('ModelSamplingAuraFlow'), compare, 'model');
        wire(find('MiniatureVAE'), compare, 'vae');
        for (const node of app.rootGraph.nodes.filter((one) => /SaveImage|Report/.test(one.type))) node.mode = 2""",
        "OriCacheCompare",
    )
    editor.set_widgets("OriCacheCompare", taus="1.5", steps=8, seed=ui.seed(), min_psnr=1)
    editor.look_at("OriCacheCompare")
    (first,) = editor.run().values()
    expect(ui.report(".oricache-verdict")).to_have_text(first["text"][0])
    assert "Measured with 8 steps, simple, denoise 1, euler, CFG 1 and seed" in first["text"][0]
    sheet = ui.report(".oricache-sheet")
    editor.page.wait_for_function("sheet => sheet.naturalWidth > 0", arg=sheet.element_handle())
    assert first["images"][0]["filename"] in sheet.get_attribute("src")
    assert 17 * sheet.bounding_box()["width"] / sheet.evaluate("sheet => sheet.naturalWidth") > 10  # its text's height
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"compare-{renderer}.png")

    runs = (server.base / "server.log").read_text().count("OriCache on")
    editor.set_widgets("OriCacheCompare", min_psnr=100)
    (second,) = editor.run().values()
    assert "is 1.5" in first["text"][0] and "No τ tried" in second["text"][0]
    assert (server.base / "server.log").read_text().count("OriCache on") == runs

    editor.js(
        """const [compare, patch] = it.map((type) => find(type));
        compare.connect(1, patch, patch.findInputSlot('tau'));
        set(compare, 'min_psnr', 1);
        set(patch, 'method', 'paper');
        set(find('KSampler'), 'steps', 4);
        find('OriCacheReport').mode = 0""",
        ["OriCacheCompare", PATCH],
    )
    editor.look_at(PATCH)
    editor.run()
    expect(ui.own(".oricache-notes")).to_contain_text("Compare, which tried it with another method")


def test_compare_results_pools_the_error_of_a_batch(editor, ui):
    editor.replace(EMPTY)
    editor.js(
        """const compare = add('OriCacheCompareResults', [0, 0]);
        for (const [name, second] of [['reference', 0], ['result', 0x333333]]) {
            const batch = add('ImageBatch');
            for (const [index, colour] of [0, second].entries()) {
                const picture = add('EmptyImage');
                Object.entries({ width: 16, height: 16, color: colour }).forEach((pair) => set(picture, ...pair));
                wire(picture, batch, `image${index + 1}`);
            }
            wire(batch, compare, name);
        }"""
    )
    editor.look_at("OriCacheCompareResults")
    editor.run()
    expect(ui.report(".oricache-verdict")).to_contain_text("PSNR 17.0 dB")  # half of them are off by 0.2
