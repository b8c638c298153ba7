import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from served_kit import Editor
from serving import copy_pack, serve


def install(custom_nodes):
    copy_pack(custom_nodes)
    shutil.copy(Path(__file__).with_name("scripted_runs.py"), custom_nodes)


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


@pytest.fixture(scope="module")
def open_editor(browser, server):
    server.call("/settings", {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False})
    return Editor(browser.new_page(viewport={"width": 1700, "height": 1000}), server)


@pytest.fixture
def editor(open_editor):
    open_editor.errors.clear()
    yield open_editor
    assert not open_editor.errors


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
