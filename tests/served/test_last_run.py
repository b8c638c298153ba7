"""A result in the editor is the last run, and says so. An idle or failing panel costs nothing else."""

import re

import pytest
from environment import ROOT
from panel_kit import EMPTY, LAST_RUN, PATCH, REPORT, SCRIPTED, Panels
from playwright.sync_api import expect
from served_kit import Editor, demo_workflow

pytestmark = [pytest.mark.newest_only, pytest.mark.xdist_group("server")]

DATED = re.compile(f"^{LAST_RUN}")
# Counts what the pack's own scripts schedule or fetch.
SPY = """
window.work = [];
for (const name of ['setTimeout', 'setInterval', 'requestAnimationFrame', 'fetch']) {
    const stock = window[name];
    window[name] = (...args) => {
        const ours = name === 'fetch' ? String(args[0]) : Error().stack.split('\\n')[2];
        if (/\\/oricache\\//.test(ours)) window.work.push(name);
        return stock(...args);
    };
}
"""
FRAMES = "for (let frame = 0; frame < it; frame++) await new Promise(requestAnimationFrame);"


def test_edits_leave_every_result_as_the_last_run(editor, ui, renderer):
    ui.load()
    editor.edit(
        """const [plain, report] = [add(it[0], [820, 420]), add(it[1], [820, 0])];
        wire(find('UNETLoader'), plain, 'model');
        wire(plain, report, 'samples')""",
        [SCRIPTED, REPORT],
    )
    ui.open_sidebar()
    ui.click("fast")
    editor.run()
    expect(ui.sidebar(".oricache-time")).to_have_text(DATED)
    expect(ui.report(".oricache-lead")).to_have_text(re.compile(f"^{LAST_RUN}.No sped-up sampler made", re.S))
    results = editor.page.locator(".oricache-run:visible, .oricache-total:visible, .oricache-lead:visible")
    before = results.all_text_contents()

    ui.click("draft")
    editor.set_widgets(SCRIPTED, steps=9)
    editor.edit("for (const type of it) find(type).mode = 4", [SCRIPTED, PATCH])
    expect(ui.own(".oricache-wiring")).to_have_text("This node is bypassed or muted, so it does nothing.")
    ui.expect_last_run("fast")
    assert results.all_text_contents() == before
    editor.page.screenshot(path=ROOT / "output" / "screenshots" / f"last-run-{renderer}.png")


def test_each_tab_shows_its_own_workflows_run(editor, ui):
    ui.load(tau=6)
    ui.run()
    first = editor.js("return openTab().path")
    editor.command("Comfy.DuplicateWorkflow")
    expect(ui.own(".oricache-lead")).to_contain_text("Run the graph")
    ui.click("fast")
    ui.run()
    ui.expect_last_run("fast")
    editor.js(
        """const tab = app.extensionManager.workflow.getWorkflowByPath(it);
        await app.loadGraphData(tab.activeState, true, true, tab)""",
        first,
    )
    ui.expect_last_run("draft")


def test_a_node_that_is_off_does_not_ask_for_a_run(editor, ui):
    ui.load()
    expect(ui.own(".oricache-lead")).to_contain_text("Run the graph")
    editor.edit("find(it[0]).mode = 4; find(it[1]).mode = 2", [PATCH, REPORT])
    for panel in (ui.own, ui.report):
        expect(panel(".oricache-wiring")).to_contain_text("bypassed or muted")
        expect(panel(".oricache-lead")).to_have_count(0)


def test_the_last_run_stays_until_a_new_one_begins_and_a_cancel_says_how_far_it_got(editor, ui, server, hold):
    ui.load()
    editor.edit("wire(add('ScriptedWait'), find(it), 'after')", SCRIPTED)
    ui.open_sidebar()
    (run,) = ui.run()

    def expect_the_first_run():
        for panel in (ui.own, ui.report, ui.sidebar):
            expect(panel(".oricache-headline")).to_have_text(run["headline"])
        expect(ui.sidebar(".oricache-total")).to_have_text(run["headline"])
        expect(ui.sidebar(".oricache-other")).to_have_count(0)

    def fetched(running):
        return editor.page.expect_response(
            lambda one: "/oricache/workflows/" in one.url and one.json()["running"] == running
        )

    expect_the_first_run()
    editor.set_widgets(SCRIPTED, steps=100)
    editor.set_widgets("ScriptedWait", fail=True)
    release = hold("wait")
    with fetched(running=True):
        ui.queue()
    editor.js(FRAMES, 2)
    expect_the_first_run()
    with fetched(running=False):
        release()
    editor.js(FRAMES, 2)
    expect_the_first_run()
    editor.page.keyboard.press("Escape")

    editor.set_widgets("ScriptedWait", fail=False)
    release = hold("step 1")
    ui.queue()
    expect(ui.own(".oricache-headline")).to_contain_text("Step 1 of 100")
    server.call("/interrupt", {})
    release()
    expect(ui.own(".oricache-headline")).to_contain_text("Stopped at step 1 of 100")
    expect(ui.sidebar(".oricache-total")).to_have_text(re.compile(r"^Stopped after [\d.]+ s\.$"))


def test_a_sheet_shows_as_soon_as_it_is_made_and_is_dated(editor, ui, server, hold):
    """In a workflow with no patch node. The job goes on after the comparison."""
    editor.replace(EMPTY)
    editor.edit(
        """const [compare, wait] = [add(it, [0, 0]), add('ScriptedWait')];
        for (const name of ['reference', 'result']) wire(add('EmptyImage'), compare, name);
        for (const name of ['width', 'height']) app.rootGraph.nodes.slice(2).forEach((node) => set(node, name, 16));
        wire(compare, wait, 'after');
        wire(wait, add('PreviewAny'), 'source')""",
        "OriCacheCompareResults",
    )
    editor.look_at("OriCacheCompareResults")
    editor.run()
    expect(ui.report(".oricache-verdict")).to_contain_text("PSNR 100.0 dB")
    editor.set_widgets("EmptyImage", color=0x333333)
    release = hold("wait")
    prompt_id = ui.queue()
    expect(ui.report(".oricache-verdict")).to_contain_text("PSNR 14.0 dB")
    expect(ui.report(".oricache-setup")).to_have_text(DATED)
    assert not server.call(f"/history/{prompt_id}")
    release()
    server.wait(prompt_id)


@pytest.fixture
def new_page(browser, server):
    server.call("/settings", {"Comfy.TutorialCompleted": True, "Comfy.VueNodes.Enabled": False})
    with browser.new_context(viewport={"width": 1700, "height": 1000}) as context:
        yield context.new_page()


def test_an_idle_editor_does_no_work_and_a_reload_keeps_the_last_run(new_page, server):
    new_page.add_init_script(SPY)
    editor = Editor(new_page, server)
    ui = Panels(editor)
    new_page.mouse.click(900, 900)
    editor.js(FRAMES, 5)
    assert editor.js("return window.work") == []
    assert not editor.js("return Object.hasOwn(app.api, 'queuePrompt')")

    editor.load(demo_workflow("video"))
    editor.edit("find('SaveVideo').mode = 2")
    editor.set_widgets("ARCacheFramePackSampler", steps=2, seconds=1.2, seed=ui.seed())
    editor.set_widgets("CLIPTextEncode", text="a {red|green|blue} ring")
    editor.look_at("ARCacheFramePackSampler")
    ui.open_sidebar()
    editor.run()
    expect(ui.sidebar(".oricache-total")).to_contain_text("Took")
    quiet = f"async (it) => {{ window.work = []; {FRAMES} return !window.work.length }}"
    assert editor.js("return window.work.includes('fetch')")
    assert any(new_page.evaluate(quiet, 90) for _ in range(3))  # the run's last news may still be on its way

    editor.set_widgets("ARCacheFramePackSampler", steps=33)
    new_page.wait_for_function("Object.values(localStorage).some((draft) => /,33,/.test(draft))")
    new_page.reload()
    editor.ready()
    editor.look_at("ARCacheFramePackSampler")
    ui.expect_last_run("balanced")
    assert ui.inputs("ARCacheFramePackSampler")["steps"] == 33


def rewriting(page, file, old, new):
    def answer(route):
        route.fulfill(body=route.fetch().text().replace(old, new), content_type="text/javascript")

    page.route(f"**/extensions/oricache/{file}", answer)


def test_without_the_root_graph_only_the_panels_are_lost(new_page, server):
    rewriting(new_page, "*.js", "app.rootGraph", "app.noSuchGraph")
    editor = Editor(new_page, server)
    ui = Panels(editor)
    ui.load()
    expect(ui.report(".oricache-failure")).to_contain_text("OriCache could not show this panel")
    (run,) = ui.run()
    assert run["status"] == "finished" and not editor.errors


def test_each_panel_fails_by_itself(new_page, server):
    """Each of these throws while `window.broken` names it."""
    starts = {
        "presets.js": "    draw() {",
        "folding.js": "export function foldingBar(node) {",
        "check.js": "    draw() {",
        "timeline.js": "trouble) {",
        "sheet.js": "function draw(workflow) {",
        "framepack_player.js": "draw(run, plannedLength) {",
        "sidebar.js": "function draw({ results }) {",
    }
    for file, start in starts.items():
        rewriting(new_page, file, start, f"{start} if (window.broken === '{file}') throw Error('<b>{file}</b>');")
    editor = Editor(new_page, server)
    ui, failures = Panels(editor), new_page.locator(".oricache-failure:visible")
    ui.open_sidebar()
    for file in starts:
        editor.js("window.broken = it", file)
        ui.load()
        editor.edit("add('OriCacheCompareResults', [0, 450]); add('ARCacheFramePackOneFrame', [780, -150])")
        expect(failures.first).to_contain_text(f"could not show this panel: <b>{file}</b>")
        (run,) = ui.run()
        intact = ui.sidebar(".oricache-total") if file == "timeline.js" else ui.report(".oricache-headline")
        expect(intact).to_have_text(run["headline"])
    editor.edit("window.broken = null; add('Note')")
    expect(failures).to_have_count(0)
    assert not editor.errors

    new_page.route("**/oricache/workflows/*", lambda route: route.fulfill(status=500))
    ui.run()
    expect(ui.sidebar(".oricache-wiring")).to_contain_text("could not read the last run")
