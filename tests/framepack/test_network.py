import framepack_oracle as oracle
import pytest
import torch
from bench.real_size_files import framepack_layout
from miniatures import words
from oricache.nodes.framepack import sections
from oricache.nodes.framepack.model import checkpoint


@pytest.mark.parametrize("size", [(8, 8), (6, 10), (14, 2)])
@pytest.mark.parametrize("mode", ["forward", "inverted"])
def test_equals_diffusers(ours, theirs, mode, size):
    torch.manual_seed(0)
    x, start, history = (torch.randn(1, 16, frames, *size) for frames in (9, 1, 19))
    layout = oracle.forward_layout(start, history) if mode == "forward" else oracle.inverted_layout(start, history, 2)
    prompt, image, sigma = words.conditioning("red ring"), torch.randn(1, 4, 12), torch.tensor([0.9941])
    groups = ("latents_history_4x", "latents_history_2x", "latents_clean", "latents")
    denoised = ours.model.apply_model(
        x,
        sigma,
        c_crossattn=prompt[0][0],
        y=prompt[0][1]["pooled_output"],
        guidance=torch.tensor([9984.0]),
        image_embeds=image,
        history=[layout[name] for name in groups[:3]],
        frame_indices=torch.cat([layout[f"indices_{name}"] for name in groups]),
    )
    expected = oracle.velocity(theirs, x, sigma, prompt, image, layout)
    assert expected.std() > 0.1
    torch.testing.assert_close((x - denoised) / sigma, expected, atol=1e-4, rtol=0)


def test_real_size_model_consumes_exactly_the_published_tensors():
    shapes = {name: shape for name, (shape, _) in framepack_layout().items()}
    config = checkpoint.read_config(shapes)
    places = checkpoint.match(shapes, config)
    assert len({places[name].key for name in shapes}) == len(shapes) == 1274
    assert sum(torch.Size(shape).numel() for shape in shapes.values()) == 12_874_314_816
    with pytest.raises(ValueError, match="lacks"):
        checkpoint.match(shapes | {"extra.weight": (1,)}, config)
    with pytest.raises(ValueError, match=r"no single_transformer_blocks\.7\.attn\.to_k\.bias"):
        checkpoint.match({k: v for k, v in shapes.items() if k != "single_transformer_blocks.7.attn.to_k.bias"}, config)


def test_token_counts_at_real_size():
    assert sections.history_tokens(76, 80) == 400 + 380 + 3040
    assert sections.token_count(torch.empty(1, 16, 9, 76, 80)) == 13680
