import shutil
from pathlib import Path

import pytest
from environment import newest_front_end
from panel_kit import Panels
from playwright.sync_api import expect, sync_playwright
from served_kit import Editor
from serving import copy_pack, serve

expect.set_options(timeout=30_000)


def pytest_configure(config):
    config.addinivalue_line("markers", "every_editor: runs in both renderers of both front ends")


def pytest_collection_modifyitems(items):
    """Every test runs in the pinned front end's classic renderer, and in the newest's Vue. All four would be slow."""
    rarer = ("newest-classic", "pinned-vue")
    items[:] = [
        item for item in items if item.get_closest_marker("every_editor") or not any(one in item.name for one in rarer)
    ]


def install(custom_nodes):
    copy_pack(custom_nodes)
    shutil.copy(Path(__file__).with_name("scripted_runs.py"), custom_nodes)
    shutil.copy(Path(__file__).parents[1] / "prompts" / "imitated_packs.py", custom_nodes)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), install) as running:
        yield running


@pytest.fixture(scope="session")
def schemas(server):
    return server.call("/object_info")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        # Without one on the PATH, Playwright takes its own: `python -m playwright install chromium`.
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="module", params=["pinned", "newest"])
def open_editor(request, browser, server):
    """In the front end that ComfyUI pins, and in the newest."""
    if request.param == "newest" and not (link := server.base / "newest front end").exists():
        link.symlink_to(newest_front_end(), target_is_directory=True)
    server.call("/settings", {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False})
    with browser.new_context(viewport={"width": 1700, "height": 1000}, reduced_motion="reduce") as context:
        context.add_cookies([{"name": "front_end", "value": request.param, "url": server.url}])
        yield Editor(context.new_page(), server)


@pytest.fixture
def editor(open_editor, request):
    """In the classic renderer, unless the test asks for each."""
    vue = "renderer" in request.fixturenames and request.getfixturevalue("renderer") == "vue"
    open_editor.setting("Comfy.VueNodes.Enabled", vue)
    open_editor.errors.clear()
    yield open_editor
    assert not open_editor.errors


@pytest.fixture(scope="module")
def unused_editor(open_editor, browser, server):
    """A page of the same front end that has run nothing, as pictures from a run enlarge any node with the same id."""
    server.call("/settings", {"Comfy.VueNodes.Enabled": False})
    with browser.new_context(viewport=open_editor.page.viewport_size, reduced_motion="reduce") as context:
        context.add_cookies(open_editor.page.context.cookies())
        yield Editor(context.new_page(), server)


@pytest.fixture(scope="module", params=["vue", "classic"])
def renderer(request, open_editor):
    return request.param


@pytest.fixture
def ui(editor, renderer):
    yield Panels(editor)
    editor.js(
        """document.querySelector('.oricache-dialog')?.close();
        const { toast } = app.extensionManager;
        (toast.dismissAll ?? toast.removeAll)();
        app.extensionManager.sidebarTab.activeSidebarTabId = null"""
    )


@pytest.fixture
def hold(server):
    """Makes runs wait at a gate of scripted_runs.py, and returns the function that lets them go on."""
    gates = server.base / "gates"
    gates.mkdir()

    def close(name):
        (gates / name).touch()
        return (gates / name).unlink

    yield close
    shutil.rmtree(gates)
