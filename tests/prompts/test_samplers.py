"""The rule that finds samplers, and the prompts that it speeds up."""

import asyncio
import copy

import execution
import nodes
import pytest
from miniatures import kit
from oricache.nodes.prompts.graph import Graph
from oricache.nodes.prompts.survey import survey
from oricache.nodes.prompts.variants import has_cache, sped_up
from prompt_kit import EULER, FILE, PATCH, PIPE, node, prompt, run, samplers

DICT = {"dict": node("DictLoader", ckpt_name=FILE), "settings": node("DictSettings", pipe="@dict", **EULER)}
TUPLE = {"tuple": node("ToTuple", model="@load")}

# With the inputs that get a patch node, and how many times the graph samples.
PACKS = {
    "a dict": (prompt(**DICT, sampler=node("DictRender", pipe="@settings")), {"sampler.pipe": PIPE}, 1),
    "a model in place of the pipe's": (
        prompt(**DICT, sampler=node("DictRender", pipe="@settings", model="@load")),
        {"sampler.model": PATCH},
        1,
    ),
    "an unpacked pipe": (
        prompt(**DICT, out=node("DictUnpack", pipe="@dict"), sampler=node("ChainSampler", model="@out.1", **EULER)),
        {"sampler.model": PATCH},
        1,
    ),
    "a tuple, through a switch": (
        prompt(
            **TUPLE, any=node("AnySwitch", second="@tuple"), sampler=node("TupleSampler", basic_pipe="@any", **EULER)
        ),
        {"sampler.basic_pipe": PIPE},
        1,
    ),
    "regions": (
        prompt(
            **TUPLE,
            base=node("SamplerProvider", basic_pipe="@tuple", **EULER),
            part=node("SamplerProvider", basic_pipe="@tuple", steps=14, sampler_name="euler"),
            region=node("Region", provided="@part"),
            sampler=node("RegionalSampler", base="@base", regions="@region"),
        ),
        {"base.basic_pipe": PIPE, "part.basic_pipe": PIPE},
        2,
    ),
    "two models that are never given out": (
        prompt(
            set=node("SetLoader", base_ckpt_name=FILE),
            sampler=node("SetSampler", models="@set", dependencies="@set.1", **EULER),
        ),
        {"sampler.models": PIPE},
        2,
    ),
    "a context": (
        prompt(context=node("BigContext", model="@load"), sampler=node("ChainSampler", model="@context.1", **EULER)),
        {"sampler.model": PATCH},
        1,
    ),
    "a chain": (
        prompt(
            first=node("ChainSampler", model="@load", **EULER),
            any=node("AnySwitch", first="@first"),
            sampler=node("ChainSampler", latent="@any", **EULER),
        ),
        {"first.model": PATCH},
        2,
    ),
}


@pytest.mark.parametrize("name", PACKS)
def test_a_packs_sampler_is_found_and_really_skips(name, records):
    plain, inlets, runs = PACKS[name]
    before, found = copy.deepcopy(plain), samplers(plain)
    assert set(found) == {"sampler"} | ({"first"} & set(plain)) and not any(one["obstacle"] for one in found.values())
    assert {f"{one['node']}.{one['input']}": one["patch"] for one in found["sampler"]["bare"]} == inlets

    fast = sped_up(Graph(plain), "fast")
    assert plain == before and not any(one["bare"] for one in samplers(fast).values())
    assert sped_up(Graph(fast), "fast") == fast
    ended = fast | {"end": node("Keep", anything="@sampler")}
    valid, error, _, node_errors = asyncio.run(execution.validate_prompt("id", ended, None))
    assert valid and not node_errors, (error, node_errors)
    run(fast)
    assert len(records) == runs
    assert all(one.settings.tau == 3 and one.computed < len(one.steps) for one in records)


def test_a_sampler_with_a_guider_is_one_sampler_patched_at_the_guiders_first_model():
    graph = prompt(
        guider=node("BasicGuider", model="@load"),
        sigmas=node("BasicScheduler", model="@load", steps=20, denoise=1.0),
        sampler=node("LoopingSampler", model="@load", guider="@guider", sigmas="@sigmas"),
    )
    (found,) = samplers(graph).values()
    assert {one["node"] for one in found["bare"]} == {"sampler", "guider"}
    fast = sped_up(Graph(graph), "fast")
    assert len(fast) == len(graph) + 1 and fast["sigmas"] == graph["sigmas"]


@pytest.mark.parametrize(
    ("sampler", "reason"),
    [
        (node("KSampler", latent_image="@other"), "no model is wired to it"),
        (node("ChainSampler"), "no model is wired to it"),
        (node("SamplerCustomAdvanced", guider="@guider"), "no model is wired to its guider"),
        (node("RegionalSampler", base="@provider"), "no model is wired to the node that it samples with"),
        (node("RegionalSampler"), "nothing is wired to its base"),
        (node("WrapperSampler", model="@wrapper"), "it runs a model of its own pack's kind, not ComfyUI's"),
        (node("Unheard-of Sampler", model="@load", latent="@other"), "its node pack is not installed"),
    ],
)
def test_a_sampler_that_is_missed_has_a_true_reason(sampler, reason):
    others = {"wrapper": node("WrapperLoader"), "guider": node("BasicGuider"), "other": node("KSampler", model="@load")}
    graph = prompt(**others, provider=node("SamplerProvider"), sampler=sampler)
    assert (samplers(graph)["sampler"]["obstacle"], samplers(graph)["sampler"]["bare"]) == (reason, [])
    assert sped_up(Graph(graph), "fast")["sampler"] == sampler


def test_a_node_that_only_looks_like_a_sampler_is_none():
    graph = prompt(plot=node("SchedulePlot", model="@load"), missing=node("ModelSamplerTonemap", model="@load"))
    assert samplers(graph) == {}


def test_patch_nodes_are_traced_through_switches_and_pipes():
    graph = prompt(
        early=node(PATCH, model="@load"),
        switch=node("ComfySwitchNode", on_true="@early", on_false="@load"),
        half=node("KSampler", model="@switch"),
        tuple=node("ToTuple", model="@early"),
        late=node(PIPE, pipe="@tuple"),
        twice=node("TupleSampler", basic_pipe="@late"),
        sent=node("Broadcaster", anything="@early"),
    )
    found = samplers(graph)
    assert [one["earlier"] for one in found["half"]["bare"]] == ["early"]
    assert [found["twice"][field] for field in ("bare", "acting", "overridden")] == [[], ["late"], ["early"]]
    assert survey(Graph(graph))["broadcast"] == ["early"]


@pytest.mark.parametrize("cache", [PATCH, PIPE, "EasyCache", "TeaCache"])
def test_a_cache_counts_only_if_it_feeds_something(cache):
    loose = prompt(cache=node(cache, model="@load"), sampler=node("KSampler", model="@load"))
    assert not has_cache(Graph(loose))
    assert has_cache(Graph(loose | {"sampler": node("KSampler", model="@cache")}))


def test_new_ids_are_free_and_do_not_depend_on_the_rest_of_the_prompt():
    graph = prompt(sampler=node("KSampler", model="@load"))
    (new,) = sped_up(Graph(graph), "fast").keys() - graph.keys()
    assert new in sped_up(Graph(graph | {"99": node("KSampler", model="@load")}), "draft") and int(new) < 2**31
    crowded = sped_up(Graph(graph | {new: node("EmptyLatentImage")}), "fast")
    assert crowded[new]["class_type"] == "EmptyLatentImage" and len(crowded) == 4


def test_a_long_chain_and_a_broken_node_hide_no_sampler(monkeypatch):
    monkeypatch.setitem(nodes.NODE_CLASS_MAPPINGS, "Broken", type("Broken", (), {}))
    chain = {str(i): node("LoraLoaderModelOnly", model=f"@{i - 1}" if i else "@load") for i in range(3000)}
    graph = prompt(**chain, broken=node("Broken", model="@2999"), sampler=node("KSampler", model="@broken"))
    assert [one["source"] for one in samplers(graph)["sampler"]["bare"]] == ["broken"]


@pytest.mark.parametrize(
    ("steps", "first", "last", "solver"),
    [
        (4, 0, 2, "euler"),
        (4, 2, 99, "euler"),
        (6, 3, 6, "euler"),
        (4, 0, 4, "lcm"),
        (12, 4, 12, "euler"),
        (4, 0, 4, "heun"),
    ],
)
def test_too_few_steps_is_said_only_where_nothing_is_skipped(trained, records, steps, first, last, solver):
    sampler = node(
        "KSamplerAdvanced", model="@load", steps=steps, start_at_step=first, end_at_step=last, sampler_name=solver
    )
    said = samplers(prompt(sampler=sampler))["sampler"]["too_few_steps"]
    assert said == (min(last, steps) - first if steps < 12 and solver != "heun" else None)
    kit.sample(kit.cached(trained("flux"), tau=6), steps, batch=1, sampler=solver, start_step=first, last_step=last)
    assert not said or records[0].computed == len(records[0].steps) == said


def custom(sigmas):
    return node("SamplerCustom", model="@load", sampler="@select", sigmas=sigmas)


@pytest.mark.parametrize(
    ("sampler", "said"),
    [
        (node("KSampler", model="@load", steps="@switch", sampler_name="euler", denoise=1.0), 4),
        (node("KSampler", model="@load", steps="@unknown", sampler_name="euler"), None),
        (node("KSampler", model="@load", steps=4, sampler_name="euler", denoise=0.4), None),
        (node("KSampler", model="@load", steps=4, sampler_name="euler", denoise=0), None),
        (node("KSamplerAdvanced", model="@load", steps=8, sampler_name="euler", end_at_step=4), None),
        (custom("@split"), 2),
        (custom("@split.1"), None),
        (custom("@manual"), 3),
        (node("DictRender", pipe="@settings"), 3),
    ],
)
def test_steps_are_read_through_wires(sampler, said):
    graph = prompt(
        four=node("PrimitiveInt", value=4),
        turbo=node("PrimitiveBoolean", value=True),
        switch=node("ComfySwitchNode", switch="@turbo", on_true="@four", on_false=20),
        unknown=node("AnySwitch", first="@four"),
        select=node("KSamplerSelect", sampler_name="euler"),
        schedule=node("BasicScheduler", model="@load", steps=8, denoise=1.0),
        split=node("SplitSigmas", sigmas="@schedule", step=2),
        manual=node("ManualSigmas", sigmas="0.9, 0.7, 0.4, 0.0"),
        dict=DICT["dict"],
        settings=node("DictSettings", pipe="@dict", steps=3, sampler_name="euler"),
        sampler=sampler,
    )
    assert samplers(graph)["sampler"]["too_few_steps"] == said
