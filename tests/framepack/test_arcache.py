import itertools

import pytest
import torch
from miniatures import kit, video_kit, words
from oricache.nodes.caching.reasons import Reason

HISTORY_TOKENS, NOISY_TOKENS = 4 + 4 + 32, 144  # at the miniature's size


def distance(a, b):
    return float((a - b).norm(1) / b.norm(1))


class Naive:
    """ARCache as the paper has it, through block hooks on an uncached run. One instance serves one guidance pass."""

    def __init__(self, network, steps, delta, order, tokens, leader=None):
        self.__dict__.update(locals())
        self.calls, self.computed, self.first = 0, [], {}

    def decide(self, args):
        self.step, self.calls = self.calls % self.steps, self.calls + 1
        if self.step == 0:
            self.past, self.total = {}, 0
        modulation = self.network.double_blocks[0].img_mod(args["vec"])[0]
        z = torch.nn.functional.layer_norm(args["img"], args["img"].shape[-1:], eps=1e-6)
        z = (z * (1 + modulation.scale) + modulation.shift)[:, self.tokens]
        self.total, self.z = self.total + (distance(z, self.z) if self.step else 0), z
        due = self.step in (0, self.steps - 1) or self.total > self.delta
        self.computed.append(self.leader.computed[-1] if self.leader else due)
        self.total *= not due

    def reference(self, step):
        below, above = max(s for s in self.first if s <= step), min(s for s in self.first if s >= step)
        return torch.lerp(self.first[below], self.first[above], (step - below) / max(above - below, 1))

    def forecast(self, sigmas):
        def d(a, b):
            return distance(self.reference(a), self.reference(b)) if self.calls > self.steps else sigmas[b] - sigmas[a]

        latest, *earlier = sorted(self.past, reverse=True)[: self.order + 1]
        if not earlier:
            return self.past[latest]
        reach = min(d(self.step, latest) / sum(0.5**i * d(latest, then) for i, then in enumerate(earlier)), 4)
        return self.past[latest] + reach * sum(
            0.5**i * (self.past[latest] - self.past[t]) for i, t in enumerate(earlier)
        )

    def visit(self, key, args, extra):
        if key == ("double_block", 0):
            self.decide(args)
            self.entered = args["img"][:, -NOISY_TOKENS:].clone()
        out = extra["original_block"](args) if self.computed[-1] else args
        if key == ("single_block", 2) and self.computed[-1]:
            self.past[self.step] = out["img"][:, -NOISY_TOKENS:] - self.entered
            if self.calls <= self.steps:
                self.first[self.step] = self.past[self.step]
        elif key == ("single_block", 2):
            out["img"][:, -NOISY_TOKENS:] = self.entered + self.forecast(args["transformer_options"]["sample_sigmas"])
        return out


@pytest.mark.parametrize(
    ("order", "watched", "cfg"),
    [(0, "all", 1.0), (1, "history", 1.0), (1, "history", 2.0), (2, "noisy", 1.0), (4, "history", 1.0)],
)
def test_paper_equals_the_naive_version(moving_shapes, records, monkeypatch, order, watched, cfg):
    monkeypatch.setattr("oricache.nodes.caching.paper.arcache.SAMPLE_SIZE", 1 << 20)
    tokens = {"history": slice(HISTORY_TOKENS), "noisy": slice(HISTORY_TOKENS, None), "all": slice(None)}[watched]
    steps, delta, hooked = 14, 0.13, moving_shapes.clone()
    positive = Naive(hooked.model.diffusion_model, steps, delta, order, tokens)
    passes = [positive, Naive(positive.network, steps, delta, order, tokens, positive)]
    for key in [("double_block", 0), *(("single_block", index) for index in range(3))]:

        def hook(args, extra, key=key):
            return passes[args["transformer_options"]["cond_or_uncond"][0]].visit(key, args, extra)

        hooked.set_model_patch_replace(hook, "dit", *key)
    shared = {"steps": steps, "cfg": cfg, "negative": words.conditioning("")}
    expected = video_kit.sample(hooked, 2, delta=0, **shared)
    settings = {"method": "paper", "delta": delta, "cache_order": order, "watched_tokens": watched}
    video = video_kit.sample(moving_shapes, 2, **settings, **shared)
    assert [step.computed for step in records[1].steps] == positive.computed
    assert 8 < sum(positive.computed) < 24
    torch.testing.assert_close(video, expected, atol=5e-3, rtol=0)


def test_first_section_computed_and_the_cap(moving_shapes, method, records):
    settings = {"delta": 3.0, "first_section": "computed", "max_consecutive_skips": 2, "cache_storage": "cpu"}
    video_kit.sample(moving_shapes, 2, size=4, steps=12, method=method, **settings)
    first, second = records[0].steps[:12], records[0].steps[12:]
    assert {step.reason for step in first} == {Reason.WARM_UP, Reason.FIRST_SECTION, Reason.LAST}
    assert max(len(list(run)) for computed, run in itertools.groupby(s.computed for s in second) if not computed) == 2
    assert second[0].computed and second[-1].computed


def test_skipped_steps_run_no_block(moving_shapes, method, records):
    calls = []
    with moving_shapes.model.diffusion_model.single_blocks[-1].register_forward_hook(lambda *_: calls.append(1)):
        video_kit.sample(kit.cached(moving_shapes), 2, size=4, method=method)
    assert len(calls) == records[0].computed < 40
    assert "has no effect in this sampler" in records[0].notes[0]


@pytest.mark.newest_only
@pytest.mark.parametrize("mode", ["forward (F1)", "inverted"])
@pytest.mark.parametrize(("regime", "delta"), [("megapixel", 0.04), ("native", 0.05)])
def test_tuned_beats_paper_with_no_more_work(moving_shapes, records, mode, regime, delta):
    """One video can go either way, as a small error may send the shape down another path."""
    regime, leads = video_kit.REGIMES[regime], []
    shared = {"mode": mode, "shift": regime.shift, "cfg": regime.cfg, "negative": words.conditioning("")}
    for seed in range(31, 35):
        reference, tuned, paper = (
            video_kit.sample(moving_shapes, 1, seed, **settings, **shared)
            for settings in ({"delta": 0}, {"delta": 0.3}, {"delta": delta, "method": "paper"})
        )
        assert records[-2].computed <= records[-1].computed
        leads.append(video_kit.psnr(tuned, reference) - video_kit.psnr(paper, reference))
    assert sum(leads) / len(leads) >= 2


@pytest.mark.parametrize(("delta", "count"), [(0.05, 22), (0.1, 17), (0.2, 12), (0.3, 9)])
def test_the_presets_keep_their_released_counts(moving_shapes, records, delta, count):
    video_kit.sample(moving_shapes, 1, size=4, delta=delta)
    assert records[0].computed == count
