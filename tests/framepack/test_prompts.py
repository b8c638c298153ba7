import json
from pathlib import Path

import framepack_oracle as oracle
import pytest
import torch
from comfy.text_encoders import hunyuan_video
from inprocess import run_node
from miniatures import encoders, video_kit, words
from miniatures.video_kit import timed_prompt
from oricache.nodes.framepack.sampling import text as text_module
from safetensors.torch import save_file
from transformers import PreTrainedTokenizerFast

TEXT = "oricache.nodes.framepack_text_encode.ARCacheFramePackTextEncode"
SECTION = "oricache.nodes.framepack_section_prompt.ARCacheFramePackSectionPrompt"
FOLDER = Path(hunyuan_video.__file__).with_name("llama_tokenizer")
START, END, END_OF_TURN = 49406, 49407, 128009


class Echo(encoders.TextEncoder):
    """ComfyUI's own cropping, around encoders whose output is their tokens."""

    def encode_token_weights(self, pairs):
        assert {weight for _, weight in pairs[0]} == {1.0} and len(pairs) == 1
        ids = torch.tensor([[token for token, _ in pairs[0]]])
        return (ids, ids) if ids[0, 0] == START else (ids[..., None], None, {"attention_mask": torch.ones_like(ids)})

    def encode_from_tokens_scheduled(self, tokens):
        self.llama = self.clip_l = self
        hidden, pooled, extras = hunyuan_video.HunyuanVideoClipModel.encode_token_weights(self, tokens)
        return [[hidden, {"pooled_output": pooled, **extras}]]


def tokens(prompt):
    ((hidden, extras),) = run_node(TEXT, Echo(), prompt)
    return hidden.flatten().tolist(), extras["pooled_output"][0].tolist()


def test_known_tokens():
    llama, clip = tokens("A girl dances.")
    assert llama == [32, 3828, 73806, 13, END_OF_TURN]
    vocabulary = json.loads((FOLDER.parents[1] / "sd1_tokenizer" / "vocab.json").read_text(encoding="utf-8"))
    assert clip == [START, *(vocabulary[f"{word}</w>"] for word in ("a", "girl", "dances", ".")), *[END] * 72]


def test_tokens_are_those_of_the_tokenizer_file():
    original = PreTrainedTokenizerFast(tokenizer_file=str(FOLDER / "tokenizer.json"))
    plain = ["一个女孩在跳舞。", "Zoë danse à côté du café", r"a (slow:1.4) \(turn\) embedding:x {y}", "", "hop " * 300]
    for prompt in [*plain, "\nafter a break"]:
        llama, clip = tokens(prompt)
        assert llama == original(encoders.hunyuan_tokenizer().llama_template.format(prompt))["input_ids"][95:]
        assert original.decode(llama[:-1], clean_up_tokenization_spaces=False) == prompt.lstrip("\n")
        assert len(clip) == 77 and clip[-1] == END


def test_another_text_encoder_is_refused():
    with pytest.raises(ValueError, match="type hunyuan_video"):
        run_node(TEXT, object(), "A girl dances.")


def test_the_stock_node_is_named_where_its_tokens_are_wrong(theirs, tmp_path, records):
    weights = dict(theirs.state_dict())
    for name in ("proj_in", "time_text_embed.text_embedder.linear_1"):
        weights[f"context_embedder.{name}.weight"] = torch.full((64, 4096), 0.01)
    save_file(weights, tmp_path / "wide.safetensors")
    model = video_kit.load(tmp_path / "wide.safetensors")
    for extras in ({}, {"framepack_text": "ours"}):
        prompt = [[torch.ones(1, 3, 4096), {"pooled_output": torch.zeros(1, 32), **extras}]]
        video_kit.sample(model, 1, size=2, steps=1, positive=prompt)
    stock = [token for token, _ in encoders.hunyuan_tokenizer().tokenize_with_weights("A girl dances.")["llama"][0]]
    affected = stock[95:-1] != [32, 3828, 73806, 13]
    assert text_module.stock_tokenizer_is_wrong() == affected
    assert ["Swap it for ARCache FramePack Text Encode" in one.summary() for one in records] == [affected, False]


@pytest.mark.parametrize(("mode", "order"), [("forward (F1)", [0, 1, 2]), ("inverted", [2, 1, 0])])
def test_a_prompt_starts_at_a_time_and_the_record_has_it_in_playback_order(ours, records, mode, order):
    first, second = (run_node(TEXT, encoders.TextEncoder(), prompt) for prompt in ("a red ring", "a blue ring"))
    by_time, by_section = (
        video_kit.sample(ours, 3, size=2, steps=1, mode=mode, positive=run_node(SECTION, first, second, *start))
        for start in ((2, 2.5), (3,))
    )
    assert by_time.equal(by_section)
    assert records[0].playback == list(zip(order, ["a red ring", "a red ring", "a blue ring"], strict=True))


@pytest.mark.parametrize("start", [(1,), (3,), (2, 2.4)])
def test_two_prompts_at_one_section_are_refused(ours, records, start):
    positive = timed_prompt(timed_prompt(words.conditioning("red"), "blue", 3), "green", *start)
    with pytest.raises(ValueError, match="Two prompts start at section"):
        video_kit.sample(ours, 3, positive=positive)
    assert not records


def test_times_follow_the_section_length(ours, records):
    """Sections of 3 latent frames last 0.4 s."""
    first, second = (run_node(TEXT, encoders.TextEncoder(), prompt) for prompt in ("red", "blue"))
    positive = run_node(SECTION, first, second, 2, from_seconds=0.8, blend_seconds=1.2)
    video = video_kit.sample(ours, size=2, steps=1, window=3, seconds=2.5, positive=positive)
    assert video.shape[2] == 1 + 6 * 3
    mixes = [f"{percent}% of the way to: blue" for percent in (25, 50, 75)]
    assert [prompt for _, prompt in records[0].playback] == ["red", "red", *mixes, "blue"]
    assert records[0].notes == ["2.5 seconds was rounded to 2.4, as a section lasts 0.4."]


@pytest.mark.parametrize("mode", ["forward (F1)", "inverted"])
def test_blends_equal_the_independent_loop(ours, theirs, mode):
    """The second prompt is longer than the first, and the third begins before the second has arrived."""
    generator = torch.Generator().manual_seed(0)
    texts, pooled = torch.randn(3, 1, 6, 32, generator=generator), torch.randn(3, 1, 32, generator=generator)
    lengths = (4, 6, 5)
    for text, length in zip(texts, lengths, strict=True):
        text[:, length:] = 0

    def mix(shares, length):
        text, vector = (torch.tensordot(torch.tensor(shares), part, 1) for part in (texts, pooled))
        return [[text[:, :length], {"pooled_output": vector}]]

    a, b, c = (mix(shares, length) for shares, length in zip(torch.eye(3).tolist(), lengths, strict=True))
    played = [a, mix([0.75, 0.25, 0], 6), mix([0.5, 0.5, 0], 6), mix([0.25, 0.25, 0.5], 6), c]
    positive = run_node(SECTION, run_node(SECTION, a, c, 4, blend_seconds=1.2), b, 2, blend_seconds=3.6)
    inputs = video_kit.scene(0, 4) | {"positive": positive}
    expected = oracle.video(theirs, inputs, mode, 5, 2, 0, prompts=played[:: -1 if mode == "inverted" else 1])
    oracle.assert_same_video(video_kit.sample(ours, 5, mode=mode, steps=2, delta=0, **inputs), expected)
