"""Tables, plots and contact sheets."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, pstdev

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from .measuring import Row

MARKERS = "osv^D<>Px*hdp+1234"
DIGITS = {"psnr": 1, "ssim": 4, "lpips": 5, "detail": 3}
NAMES = {"psnr": "PSNR", "ssim": "SSIM", "lpips": "LPIPS", "detail": "Detail kept"}
DIFFERENCE_GAIN = 8


def table(heading: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, ["---"] * len(heading), *body))


def comparison_table(rows: list[Row], lengths: Sequence[int | None]) -> str:
    """`lengths` are the numbers of sections to report for videos, and [None] for pictures."""
    digits = {name: n for name, n in DIGITS.items() if name in rows[0].results[0]}
    columns = [(metric, first) for first in lengths for metric in digits]
    body = []
    for row in rows:
        spreads = [(row.values(metric, first), digits[metric]) for metric, first in columns]
        cells = [f"{fmean(values):.{n}f} ± {pstdev(values):.{n}f}" for values, n in spreads]
        cost = [f"{row.mean('seconds'):.2f}", f"{row.memory / 2**20:.1f}" if row.memory else ""]
        body.append([f"{row.mean('computed'):.1f} of {row.steps}", row.method, *cells, *cost, row.setting])
    names = [NAMES[metric] + (f", {first} sections" if first else "") for metric, first in columns]
    return table(["Computed", "Method", *names, "Seconds a run", "Peak MiB", "Settings"], body)


def _methods(rows: list[Row]) -> list[tuple[str, str]]:
    return list(zip(dict.fromkeys(row.method for row in rows if row.method != "uncached"), MARKERS, strict=False))


def plot_fidelity(rows: list[Row], title: str, path: Path) -> None:
    figure, steps = Figure(figsize=(7.5, 4.2), layout="constrained"), rows[0].steps
    axes = figure.subplots()
    for method, marker in _methods(rows):
        points = sorted(
            (row.mean("computed"), fmean(row.values("psnr")))
            for row in rows
            if (row.method, row.steps) == (method, steps)
        )
        if points:
            axes.plot(*zip(*points, strict=True), marker=marker, label=method)
    axes.set(title=title, xlabel=f"computed steps of {steps}", ylabel="PSNR against the uncached picture (dB)")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=100)


def plot_sections(rows: list[Row], title: str, path: Path) -> None:
    budgets = list(dict.fromkeys((row.steps, row.budget) for row in rows if row.method != "uncached"))
    figure = Figure(figsize=(2 + 4 * len(budgets), 4.2), layout="constrained")
    for axes, budget in zip(figure.subplots(1, len(budgets), squeeze=False)[0], budgets, strict=True):
        for method, marker in _methods(rows):
            for row in (row for row in rows if (row.method, row.steps, row.budget) == (method, *budget)):
                psnr = np.mean([result["psnr"] for result in row.results], 0)
                axes.plot(range(1, len(psnr) + 1), psnr, marker=marker, label=method)
        axes.set(title=f"{title}, {budget[1]} of {budget[0]} steps", xlabel="section", ylabel="PSNR (dB)")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)


def contact_sheet(pictures: dict[str, Tensor], path: Path) -> None:
    """A row for each method: its pictures, then how they differ from the first row's."""
    reference = next(iter(pictures.values()))
    figure = Figure(figsize=(2 + 2 * len(reference), 0.4 + len(pictures)), layout="constrained")
    for (left, right), (method, row) in zip(figure.subplots(len(pictures), 2), pictures.items(), strict=True):
        for axes, strip in ((left, row), (right, (row - reference).abs() * DIFFERENCE_GAIN)):
            axes.imshow(np.hstack(list(strip.clamp(0, 1).numpy())))
            axes.set(xticks=[], yticks=[])
        left.set_ylabel(method, rotation=0, ha="right", va="center")
    figure.axes[1].set_title(f"difference from uncached, × {DIFFERENCE_GAIN}")
    figure.savefig(path, dpi=100)
