import paper_oracle
import pytest
import torch
from miniatures import kit


@pytest.mark.parametrize(
    ("steps", "tau", "score", "order"),
    [
        (50, 1.5, "combined", 0),
        (28, 0.3, "combined", 1),
        (20, 0.3, "combined", 4),
        (20, 0.2, "magnitude", 0),
        (20, 0.2, "orientation", 2),
    ],
)
def test_paper_equals_the_naive_version(trained, family, records, steps, tau, score, order):
    model = trained(family)
    expected, computed = paper_oracle.sample(model, steps, 5, tau, score, order)
    latent = kit.sample(kit.cached(model, method="paper", tau=tau, score=score, cache_order=order), steps, 5)
    assert 3 < len(computed) < steps
    assert [index for index, step in enumerate(records[0].steps) if step.computed] == computed
    torch.testing.assert_close(latent, expected, atol=2e-3, rtol=0)
