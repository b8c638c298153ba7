"""The real editor in headless Chromium. Screenshots go to output/screenshots."""

import itertools
import json
import statistics

import pytest
import workflow_files
from environment import ROOT
from panel_kit import PATCH, REPORT, SCRIPTED, VIDEO, Panels, pattern_of
from playwright.sync_api import expect
from served_kit import FROZEN, SHIPPED, demo_workflow, ids_of, reported_runs

pytestmark = [pytest.mark.newest_only, pytest.mark.xdist_group("server")]
expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="window.hacked=1"><b>bold</b>'
CHANGED = "The settings have changed since this run."


@pytest.fixture(scope="module", params=["vue", "classic"])
def renderer(request, open_editor):
    open_editor.setting("Comfy.VueNodes.Enabled", request.param == "vue")
    return request.param


@pytest.fixture
def ui(editor, renderer):
    return Panels(editor)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_workflow_opens_whole(editor, schemas, path):
    workflow = workflow_files.read(path)
    editor.load(workflow)
    assert (
        editor.js("return app.rootGraph.nodes.filter((node) => !(node.type in LiteGraph.registered_node_types)).length")
        == 0
    )
    saved, prompt = editor.exported()
    assert sorted(link[:3] for link in saved["links"]) == sorted(link[:3] for link in workflow["links"])
    assert prompt == workflow_files.to_prompt(workflow, schemas)
    boxes = editor.js("return app.rootGraph.nodes.map(({ type, pos, size }) => [type, ...pos, ...size])")
    for (a, ax, ay, aw, ah), (b, bx, by, bw, bh) in itertools.combinations(boxes, 2):
        assert ax + aw < bx or bx + bw < ax or ay + ah + 30 < by or by + bh + 30 < ay, f"{a} overlaps {b}"


def test_released_workflows_keep_their_values(editor):
    for path in FROZEN:
        editor.load(workflow_files.read(path))
        now = editor.exported()[1]
        for key, node in workflow_files.read(path.with_suffix(".api.json")).items():
            assert "Cache" not in node["class_type"] or node["inputs"].items() <= now[key]["inputs"].items()


@pytest.mark.parametrize(
    ("name", "kind", "knob", "fast"), [("pictures", PATCH, "tau", 3), ("video", VIDEO, "delta", 0.2)]
)
def test_presets_and_timeline(editor, ui, renderer, name, kind, knob, fast):
    editor.load(demo_workflow(name))
    editor.set_widgets("EmptySD3LatentImage" if kind == PATCH else VIDEO, batch_size=1, seconds=2.4)
    editor.js("app.rootGraph.nodes.filter((node) => node.type.startsWith('Save')).forEach((node) => node.mode = 2)")
    editor.look_at(kind)
    paper = ui.presets.filter(has_text="paper").first
    paper.click()
    assert ui.inputs(kind)["method"] == "paper"
    assert "depends on the model" in paper.get_attribute("title")
    ui.click("fast")
    assert ui.inputs(kind).items() >= {knob: fast, "method": "tuned"}.items()
    expect(ui.lit).to_have_text("fast")
    (run,) = ui.run()
    expect(ui.own(".oricache-headline")).to_have_text(run["headline"])
    expect(ui.own(".oricache-setup")).to_contain_text(f" {fast}, tuned")
    assert " saved (" in run["headline"] and ui.rows() == pattern_of(run)
    assert ui.bar_count() == sum(step["miss"] is not None for step in run["steps"]) > 0

    colours = set()
    for theme in ("light", "dark"):
        editor.setting("Comfy.ColorPalette", theme)
        editor.page.wait_for_timeout(300)
        editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"{name}-{renderer}-{theme}.png")
        colours.add(ui.own(".oricache-runs").evaluate("panel => getComputedStyle(panel).color"))
    assert len(colours) == 2


def test_presets_and_runs_follow_edits_and_undo(editor, ui):
    ui.load(start_percent=0.5)
    expect(ui.lit).to_have_count(0)
    ui.click("draft")
    assert ui.inputs().items() >= {"tau": 6, "start_percent": 0}.items()
    ui.run()
    expect(ui.own(".oricache-setup")).to_contain_text("τ 6, tuned")
    expect(ui.own(".oricache-outdated")).to_have_count(0)

    editor.page.keyboard.press("Control+z")
    expect(ui.own(".oricache-outdated")).to_have_text(CHANGED)
    ui.click("fast")
    assert ui.inputs()["tau"] == 3
    ui.run()
    expect(ui.own(".oricache-setup")).to_contain_text("τ 3, tuned")
    expect(ui.own(".oricache-outdated")).to_have_count(0)
    editor.set_widgets(SCRIPTED, steps=9)
    expect(ui.own(".oricache-outdated")).to_have_text(CHANGED)


def test_presets_when_pasted_wired_and_in_a_subgraph(editor, ui):
    ui.load()
    ui.click("draft")
    editor.js(
        """app.canvas.copyToClipboard([find(it)]);
        app.canvas.pasteFromClipboard({ position: [820, 0] })""",
        PATCH,
    )
    expect(ui.lit).to_have_text(["draft", "draft"])
    editor.js(
        """app.rootGraph.remove(app.rootGraph.nodes.findLast((node) => node.type === it));
        const number = app.rootGraph.add(LiteGraph.createNode('PrimitiveFloat'));
        number.pos = [-400, 300];
        number.widgets[0].value = 2.5;
        number.connect(0, find(it), find(it).findInputSlot('tau'))""",
        PATCH,
    )
    expect(ui.lit).to_have_count(0)
    expect(ui.presets.first).to_be_disabled()

    editor.js("app.rootGraph.convertToSubgraph(new Set(it.map(find)))", [PATCH, SCRIPTED])
    (run,) = ui.run()
    editor.js(
        "const outer = app.rootGraph.nodes.find((one) => one.subgraph); app.canvas.openSubgraph(outer.subgraph, outer)"
    )
    expect(ui.own(".oricache-headline")).to_have_text(run["headline"])
    expect(ui.own(".oricache-setup")).to_contain_text("τ 2.5")
    expect(ui.own(".oricache-outdated")).to_have_count(0)
    expect(ui.presets.first).to_be_disabled()
    editor.js(
        """const node = app.canvas.graph.nodes.find((one) => one.type === it);
        node.disconnectInput(node.findInputSlot('tau'))""",
        PATCH,
    )
    expect(ui.lit).to_have_text("draft")


def test_a_dropped_picture_keeps_the_values_and_has_its_own_runs(editor, ui, server, renderer):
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
    first = editor.js("return app.extensionManager.workflow.activeWorkflow.path")

    ui.drop(server.path_of(outputs[ids_of(prompt, "SaveImage")[0]]["images"][0]))
    expect(ui.own(".oricache-lead")).to_contain_text("Run the graph")
    assert editor.exported()[1] == prompt and editor.exported()[0]["id"] == saved["id"]
    editor.set_widgets(PATCH, tau=4)
    ui.run()
    expect(ui.own(".oricache-setup")).to_contain_text("τ 4, paper")
    editor.js(
        """const tab = app.extensionManager.workflow.getWorkflowByPath(it);
        await app.loadGraphData(tab.activeState, true, true, tab)""",
        first,
    )
    expect(ui.own(".oricache-setup")).to_contain_text("τ 0.35, paper, cache order 3")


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
        between.connect(0, second, 1);
        second.connect(0, find('OriCacheReport'), 0);
        await app.queuePrompt(0, 3)""",
        [SCRIPTED, MARKUP],
    )
    assert [run["evaluations"] for run in ui.run()] == [28, 12]
    expect(ui.own(".oricache-run")).to_contain_text(["from an earlier run", MARKUP])
    expect(ui.own(".oricache-headline")).to_contain_text(["of 28 computed", "of 12 computed"])
    expect(ui.own(".oricache-outdated")).to_have_count(0)
    expect(ui.report(".oricache-lead")).to_contain_text("(14 of 40 computed)")
    expect(ui.report(".oricache-notes").first).to_contain_text("Skipped: 2-3, 5-6")
    assert editor.page.locator(".oricache img, .oricache b").count() == 0
    assert not editor.js("return window.hacked")


def test_a_run_fills_in_live_and_survives_a_reload(editor, ui, server, hold):
    ui.load()
    release = hold("step 10")
    prompt_id = ui.queue()
    expect(ui.own(".oricache-headline")).to_contain_text("(4 of 10 computed) so far")
    assert ui.bar_count() == 3  # each sent with the step after it
    editor.js("app.extensionManager.workflow.activeWorkflow.changeTracker.captureCanvasState()")
    editor.page.wait_for_function(  # the editor saves its drafts after a pause
        "seed => Object.values(localStorage).some((saved) => saved.includes(`[${seed},`))",
        arg=ui.inputs(SCRIPTED)["seed"],
    )
    editor.page.reload()
    editor.ready()
    expect(ui.own(".oricache-headline")).to_contain_text("(4 of 10 computed) so far")
    assert ui.rows() == [([True, False, False] * 4)[:10] + [False] * 18]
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
    assert ("Z" in ui.own(".skipped").get_attribute("d")) == (steps == 4)  # an outline would fill a narrow box
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"steps-{steps}-{renderer}.png")


def test_a_hundred_sections_are_in_playback_order_and_an_update_redraws_one(editor, ui, renderer, hold):
    ui.load(script={"steps": 25, "sections": 100, "prompt": MARKUP})
    hold("step 2400")
    ui.queue()
    expect(ui.own(".oricache-headline")).to_contain_text("of 2400 computed) so far")
    assert [any(row) for row in ui.rows()] == [False] * 3 + [True] * 96 + [False]  # the last was restored
    expect(ui.own(".oricache-prompt")).to_have_text([MARKUP, "later"])
    costs, redrawn = ui.update(section=97, count=25)
    print(f"one update: {statistics.median(costs):.1f} ms, at most {max(costs):.1f}")
    assert redrawn == 1
    assert any(ui.rows()[2])
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"sections-{renderer}.png")


def test_new_nodes_fit_their_panels_and_help(editor, ui, renderer):
    editor.js("await app.loadGraphData({ nodes: [], links: [], version: 0.4 })")
    editor.js(
        """it.forEach((type, i) => app.rootGraph.add(Object.assign(LiteGraph.createNode(type), { pos: [400 * i, 0] })));
        app.canvas.selectItems([find(it[0])])""",
        [PATCH, REPORT],
    )
    editor.look_at(PATCH)
    expect(ui.report(".oricache-lead")).to_contain_text("The report appears here")
    assert ui.report(".oricache-runs").bounding_box()["width"] > 300
    fits = "all => all.every((one) => one.scrollWidth <= one.clientWidth && one.scrollHeight <= one.clientHeight)"
    assert editor.page.locator(".oricache:visible, .oricache-button:visible").evaluate_all(fits)

    editor.page.get_by_role("button", name="Toggle properties panel").click()
    side = editor.page.get_by_test_id("properties-panel")
    expect(side).to_contain_text("method")
    expect(side).not_to_contain_text("oricache_panel")
    assert editor.js("return find(it).widgets.at(-1).width", PATCH) is None
    side.get_by_role("tab", name="Info").click()
    expect(side).to_contain_text("Calibrating")
    assert side.locator(".markdown-content, .markdown-content > *").evaluate_all(
        "all => all.every((one) => one.scrollWidth <= one.clientWidth)"
    )
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"new-{renderer}.png")
    side.get_by_role("button", name="Toggle properties panel").click()
    editor.errors[:] = [
        error for error in editor.errors if "/en.md" not in error
    ]  # the editor tries a translation first


def test_compare_shows_its_sheet_and_samples_once(editor, ui, server, renderer):
    editor.load(demo_workflow())
    editor.set_widgets("EmptySD3LatentImage", width=64, height=64, batch_size=1)
    editor.js(
        """const [compare, sampler] = [app.rootGraph.add(LiteGraph.createNode(it)), find('KSampler')];
        compare.pos = [2200, 0];
        for (const [slot, { name }] of [...sampler.inputs.entries()].slice(0, 4)) {
            sampler.getInputNode(slot).connect(0, compare, compare.findInputSlot(name));
        }
        find('MiniatureVAE').connect(0, compare, compare.findInputSlot('vae'));
        for (const node of app.rootGraph.nodes.filter((one) => /SaveImage|Report/.test(one.type))) node.mode = 2""",
        "OriCacheCompare",
    )
    editor.set_widgets("OriCacheCompare", taus="6", steps=8, seed=len(renderer), min_psnr=1)
    editor.look_at("OriCacheCompare")
    (first,) = editor.run().values()
    shown = "[...document.querySelectorAll('[data-node-id] img'), ...app.rootGraph.nodes.flatMap((n) => n.imgs ?? [])]"
    editor.page.wait_for_function(
        f"name => {shown}.some((img) => img.src.includes(name))", arg=first["images"][0]["filename"]
    )
    assert not editor.js(f"return {shown}.some((img) => img.src.startsWith('blob:'))")

    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"compare-{renderer}.png")

    runs = (server.base / "server.log").read_text().count("OriCache on")
    editor.set_widgets("OriCacheCompare", min_psnr=100)
    (second,) = editor.run().values()
    assert "is 6" in first["text"][0] and "No τ tried" in second["text"][0]
    assert (server.base / "server.log").read_text().count("OriCache on") == runs

    for typed, message in ((",5", "could be 0.5 or 5"), ("0,5,1", "one number or two")):
        editor.set_widgets("OriCacheCompare", taus=typed)
        kind, error = server.wait(ui.queue())["status"]["messages"][-1]
        assert kind == "execution_error" and message in error["exception_message"]
        editor.page.keyboard.press("Escape")


def test_the_button_calibrates_a_real_run(editor, ui):
    editor.load(demo_workflow("pictures"))
    editor.set_widgets("EmptySD3LatentImage", batch_size=1)
    editor.js("app.rootGraph.nodes.filter((node) => node.type.startsWith('Save')).forEach((node) => node.mode = 2)")
    editor.look_at(PATCH)
    ui.click("Calibrate")
    expect(ui.own(".oricache-calibration")).to_contain_text("Calibrated")
    (run,) = ui.run()
    assert run["computed"] == 13 and run["notes"][0].startswith("The profile is in use")


def test_calibrating_fills_the_profile_once(editor, ui, server):
    ui.load(script={"control_after_generate": "increment", "seed": 7})
    outputs = server.wait(ui.queue(lambda: ui.click("Calibrate")))["outputs"]
    report = json.loads(outputs["4"]["json"][0])
    expect(ui.own(".oricache-calibration")).to_contain_text("Calibrated")
    assert report["runs"][0]["settings"]["calibrate"] and report["profile"]
    assert ui.inputs().items() >= {"calibrate": False, "profile": report["profile"]}.items()
    assert ui.inputs(SCRIPTED)["seed"] == 8

    outputs = editor.run()
    expect(ui.own(".oricache-setup")).to_have_text("τ 1.5, tuned, with a profile")
    assert report["profile"] not in outputs["4"]["text"][0] and json.loads(outputs["4"]["json"][0])["profile"] is None
    ui.click("Clear profile")
    expect(ui.own(".oricache-outdated")).to_have_text(CHANGED)
    assert ui.inputs()["profile"] == ""
