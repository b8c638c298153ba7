import shutil

import pytest
from playwright.sync_api import sync_playwright
from served_kit import Editor
from serving import serve


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as running:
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


@pytest.fixture(scope="module")
def open_editor(browser, server):
    server.call("/settings", {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False})
    return Editor(browser.new_page(viewport={"width": 1700, "height": 1000}), server)


@pytest.fixture
def editor(open_editor):
    open_editor.errors.clear()
    yield open_editor
    assert not open_editor.errors
