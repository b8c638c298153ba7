"""The latent offset: how far x would lie from the sampler's, had the skipped steps been given their revised values."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from .solver import LAGS, Solver
from .stream import Stream
from .tensors import weighted_sum

MOST_HELD = 4  # tensors; ComfyUI's solvers remember at most as many predictions
NEGLIGIBLE = 2e-3  # of a revision's effect on the next evaluation


class Offset:
    """One stream's. Its tensors are as many as the solver has memory, however long it echoes."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.value: Tensor | None = None
        # What a multistep solver has yet to add at each later evaluation, as weights on the basis.
        self._basis: list[Tensor] = []
        self._pushes = np.zeros((LAGS, 0))

    def add(self, change: Tensor) -> None:
        """Takes over `change`."""
        self.value = change if self.value is None else change.add_(self.value)

    def add_later(self, weights: np.ndarray, mix: Callable[[list[float]], Tensor], scale: float) -> None:
        """Each of the next LAGS evaluations gains `mix` of its row of weights. `scale` is that of the present shift."""
        held = len(self._basis)
        u, sizes, v = np.linalg.svd(np.nan_to_num(np.hstack([self._pushes, weights])), full_matrices=False)
        rank = min(int((sizes > NEGLIGIBLE * scale).sum()), MOST_HELD)
        basis = [mix(row[held:].tolist()) for row in v[:rank]]
        for new, row in zip(basis, v, strict=False):
            for weight, old in zip(row.tolist(), self._basis, strict=False):
                new.add_(old, alpha=weight)
        self._pushes, self._basis = (u * sizes)[:, :rank], basis

    def advance(self, carry: float) -> None:
        """To the next evaluation."""
        if self.value is not None:
            self.value = self.value * carry
        if self._basis:
            self.add(weighted_sum(self._pushes[0].tolist(), self._basis, self._basis[0].device))
            self._pushes = np.pad(self._pushes[1:], [(0, 1), (0, 0)])


def revision(
    solver: Solver, stream: Stream, gap: Sequence[int], changes: np.ndarray, new_shares: np.ndarray, jacobian: float
) -> tuple[np.ndarray, np.ndarray]:
    """The shift of x at the computed evaluation that ends `gap`, and what the next LAGS gain, as weights on values.

    `changes[j, output]` is the revision of y at the j-th skipped evaluation, as weights on the same values. Of it,
    `new_shares[j]` comes from the newest y, which was taken before the shift and so itself changes with it.
    """
    first, now, stochastic = gap[0], gap[-1] + 1, solver.stochastic
    follows, scale = stream.split(solver.sigmas[now], stochastic)
    # One more weight stands for the shift itself, until it is solved for.
    own = np.broadcast_to((new_shares * (jacobian - follows) / scale)[:, None, None], (*changes.shape[:2], 1))
    changes = np.concatenate([changes, own], 2)
    deltas = np.zeros((LAGS + len(gap) + 1 + LAGS, *changes.shape[1:]))  # of the predictions, from LAGS before the gap

    def push(k: int) -> np.ndarray:
        return np.einsum("oi,iot->t", solver.gains[k], deltas[k - first :][:LAGS][::-1])

    shift = np.zeros(changes.shape[2])
    for k, change in zip(gap, changes, strict=True):
        follows, scale = stream.split(solver.sigmas[k], stochastic)
        deltas[LAGS + k - first] = follows * shift + scale * change
        shift = solver.carry[k + 1] * shift + push(k + 1)
    deltas[LAGS + now - first, 1:, -1] = jacobian  # only the guided prediction is mended in place
    solved = shift[:-1] / max(1 - shift[-1], 0.25)
    later = np.zeros((LAGS, len(shift)))
    for k in range(now + 1, min(now + LAGS, len(solver.sigmas)) + 1):
        later[k - now - 1] = push(k)
    return solved, later[:, :-1] + later[:, -1:] * solved
