"""The latent offset: how far x would lie from the sampler's, had the skipped steps been given their revised values."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from .solver import LAGS, Solver
from .stream import Stream

MOST_PENDING = 6  # evaluations; a solver's later echoes are added early
NEGLIGIBLE = 2e-3  # of a revision's effect on the next evaluation


class Offset:
    """One stream's. Its tensors are as many as the solver has memory, however long the run."""

    def __init__(self) -> None:
        self.value: Tensor | None = None
        self._pending: dict[int, Tensor] = {}  # what a multistep solver has yet to add, by evaluation

    def add(self, change: Tensor, evaluation: int | None = None) -> None:
        """Now, or at a later evaluation. Takes over `change`."""
        if evaluation is None:
            self.value = change if self.value is None else change.add_(self.value)
        else:
            self._pending[evaluation] = change.add_(self._pending.get(evaluation, 0))

    def advance(self, evaluation: int, carry: float) -> None:
        if self.value is not None:
            self.value = self.value * carry
        if evaluation in self._pending:
            self.add(self._pending.pop(evaluation))

    def clear(self) -> None:
        self.value, self._pending = None, {}


def revision(
    solver: Solver, stream: Stream, gap: Sequence[int], changes: np.ndarray, new_shares: np.ndarray
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The shift of x at the computed evaluation that ends `gap`, and what later evaluations gain, as weights on values.

    `changes[j, output]` is the revision of y at the j-th skipped evaluation, as weights on the same values. Of it,
    `new_shares[j]` comes from the newest y, which was taken before the shift and so itself changes with it.
    """
    first, now, stochastic = gap[0], gap[-1] + 1, solver.stochastic
    follows, scale = stream.split(solver.sigmas[now], stochastic)
    jacobian = stream.jacobian(solver.sigmas[now])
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
    later = {k: push(k) for k in range(now + 1, min(now + LAGS, len(solver.sigmas)) + 1)}
    later = {k: weights[:-1] + weights[-1] * solved for k, weights in later.items()}
    for k in [k for k in reversed(later) if k > now + MOST_PENDING]:
        later[k - 1] += later.pop(k) / max(solver.carry[k], 0.25)
    return solved, {k: weights for k, weights in later.items() if abs(weights).sum() > NEGLIGIBLE * abs(solved).sum()}
