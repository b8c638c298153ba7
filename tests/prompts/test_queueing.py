"""What happens to a prompt as it is posted."""

import copy

import pytest
from oricache.nodes.prompts import setting
from oricache.nodes.prompts.queueing import on_prompt
from prompt_kit import PATCH, node, prompt

PLAIN = prompt(sampler=node("KSampler", model="@load"))


def taus(nodes, **extra):
    queued = on_prompt({"prompt": copy.deepcopy(nodes), "extra_data": extra})["prompt"]
    return [one["inputs"]["tau"] for one in queued.values() if one["class_type"] == PATCH]


def test_a_prompts_own_choice_comes_before_the_setting_which_is_off_at_first():
    assert (taus(PLAIN), taus(PLAIN, oricache="fast")) == ([], [3])
    setting.set_every_prompt("draft")
    assert (taus(PLAIN), taus(PLAIN, oricache="fast"), taus(PLAIN, oricache="off")) == ([6], [3], [])


def test_a_prompt_with_a_cache_is_left_alone():
    setting.set_every_prompt("draft")
    cached = PLAIN | {"patch": node(PATCH, model="@load", tau=1), "second": node("KSampler", model="@patch")}
    assert taus(cached) == taus(cached, oricache="fast") == [1]


def test_a_preset_among_a_patch_nodes_inputs_gets_a_warning(caplog):
    taus(prompt(patch=node(PATCH, model="@load", tau=1, preset="fast")))
    assert "extra_data.oricache" in caplog.text


@pytest.mark.parametrize(
    "posted",
    [
        [],
        {},
        {"prompt": None, "extra_data": 3},
        {"prompt": PLAIN | {"odd": 3}},
        {"prompt": PLAIN | {"odd": {"inputs": {}}}},
        {"prompt": PLAIN | {"loop": node("AnySwitch", first="@loop")}},
    ],
)
def test_a_prompt_that_cannot_be_read_is_unchanged(posted):
    setting.set_every_prompt("fast")
    assert on_prompt(copy.deepcopy(posted)) == posted


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\xfe{", b'{"every_prompt": "turbo"}', b'{"every_prompt": {}}'])
def test_a_damaged_settings_file_means_off_until_it_is_set_again(tmp_path, caplog, content):
    setting.set_every_prompt("fast")
    next(tmp_path.rglob("settings.json")).write_bytes(content)
    assert taus(PLAIN) == [] and "Set it again" in caplog.text
    setting.set_every_prompt("fast")
    assert taus(PLAIN) == [3]
