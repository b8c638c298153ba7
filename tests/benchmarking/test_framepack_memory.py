"""The counted part of the memory study. Its measured part takes over a minute."""

import pytest
import torch
from bench import framepack_memory
from oricache.nodes.framepack.sections import FORWARD

pytestmark = pytest.mark.newest_only


def test_a_tensor_counts_once_and_only_while_it_lives():
    given = torch.empty(100, device="meta")
    with framepack_memory.HeldBytes() as held:
        for _ in range(3):
            (given + 1).view(10, 10).mul_(2).sum()
    assert held.peak == 400 + 4


def test_the_networks_hold_what_the_docs_say():
    with torch.inference_mode():
        held = framepack_memory.step_bytes(), framepack_memory.decoding_bytes(FORWARD, [37])
    assert held == pytest.approx((1.87e9, 1.53e9), abs=0.01e9)
