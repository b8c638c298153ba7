"""How much less work `tuned` needs than a rival, for the same closeness."""

from functools import partial

import numpy as np
from miniatures import kit

from .measuring import Meter, Row
from .subjects import Plan

TAUS = (20, 10, 6, 4, 3, 2, 1.5, 1, 0.5)


def curve(meter: Meter, steps: int, up_to: float) -> dict[float, float]:
    """Our mean PSNR by the steps computed, from the fewest until it passes `up_to`."""
    psnrs: dict[float, float] = {}
    for tau in TAUS:
        row = meter.row(f"tuned, tau {tau}", Plan(steps, partial(kit.cached, tau=tau)), steps)
        psnrs.setdefault(row.mean("computed"), row.mean("psnr"))
        if row.mean("psnr") >= up_to:
            break
    return psnrs


def less_work(ours: dict[float, float], computed: float, psnr: float) -> str:
    """Between two of our counts, the PSNR is taken to be straight in the count's logarithm."""
    psnrs = np.maximum.accumulate(list(ours.values()))
    needed = np.exp(np.interp(psnr, psnrs, np.log(list(ours))))
    bound = "over " if psnr < psnrs[0] else "under " if psnr > psnrs[-1] else ""
    return f"{bound}{computed / needed:.2f}×"


def in_words(meter: Meter, rivals: list[Row]) -> str:
    """For rows with the same steps and budget."""
    steps, budget = rivals[0].steps, rivals[0].budget
    ours = curve(meter, steps, max(row.mean("psnr") for row in rivals))
    each = ", ".join(f"{row.method} {less_work(ours, row.mean('computed'), row.mean('psnr'))}" for row in rivals)
    return f"For the PSNR that it has at {budget} of {steps}, each does this many times the work of `tuned`: {each}."
