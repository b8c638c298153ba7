"""How well `tuned`'s prior agrees with what others have measured on real models. tests/data/README.md credits them."""

from collections import defaultdict
from statistics import fmean

import numpy as np
from oricache.nodes.caching.tuned.budget import full_count
from oricache.nodes.caching.tuned.search import Search
from oricache.nodes.caching.tuned.stream import Stream

from .data import rows_of
from .figures import table
from .real_plans import FLUX_ELEMENTS, FlowSampling, planned
from .recipes import FLUX_SHIFT


def _flux() -> Search:
    """50 Euler steps at 1024²."""
    return Search.of_euler(FlowSampling(FLUX_SHIFT).simple(50).double().numpy(), [Stream(FLUX_ELEMENTS)])


def _plans(rows: list[dict[str, str]]) -> np.ndarray:
    return np.array([np.isin(range(50), np.fromstring(row["computed_steps_of_50"], int, sep=",")) for row in rows])


def errors_in_gaps() -> tuple[np.ndarray, np.ndarray]:
    """The velocity's forecast error along an uncached run: the prior's, scaled to the first real one, and the real."""
    flux, errors = _flux().filters[0], []
    covariance = flux.jump(0)
    for k, computed in enumerate(_plans(rows_of("flux_schedule_pair.tsv"))[0]):
        errors.append(covariance[0, 0] ** 0.5)
        if computed:  # the velocity is seen exactly
            covariance = covariance - np.outer(covariance[0], covariance[0]) / covariance[0, 0]
        covariance = flux.predict(covariance, k)
    rows = rows_of("flux_forecast_errors.tsv")
    real = np.array([np.fromstring(row["errors_percent"], sep=",") for row in rows])
    ours = np.array([errors[int(row["last_computed"]) + 1 :][: real.shape[1]] for row in rows])
    return ours * real[0, 0] / ours[0, 0], real


def lead_of_the_better_schedule() -> float:
    """In dB."""
    usual, better = _flux().variances(_plans(rows_of("flux_schedule_pair.tsv")))
    return float(10 * np.log10(usual / better))


def pairs_ranked_rightly() -> np.ndarray:
    """Whether the prior prefers each of the best FLUX schedules to each of the random ones."""
    rows = rows_of("flux_schedules.tsv")
    variances, best = _flux().variances(_plans(rows)), np.array([row["group"] == "best" for row in rows])
    return variances[best, None] < variances[~best]


def distances_from_searched(end_to_end: bool) -> dict[str, float]:
    """For each real model, how many steps ours lie from those found by a search on the result, or on a proxy."""
    distances = defaultdict(list)
    for row in rows_of("searched_schedules.tsv"):
        if row["search"].startswith("e2e") == end_to_end:
            best, steps = np.fromstring(row["computed_steps"], int, sep=","), int(row["steps"])
            tau = max(tau for tau in np.geomspace(0.1, 20, 400) if full_count(tau, steps) == len(best))
            sampling = FlowSampling(float(row["shift"]))
            ours = planned("euler", sampling, sampling.simple(steps), int(row["elements"]), tau=float(tau))
            distances[row["model"]].append(float(abs(ours - best).mean()))
    return {model: fmean(values) for model, values in distances.items()}


def study() -> str:
    ours, real = errors_in_gaps()
    ranked = pairs_ranked_rightly()
    body = [
        ["The forecast's error in a gap, over the real one", f"{(ours / real).min():.2f} to {(ours / real).max():.2f}"],
        ["The better FLUX schedule's lead", f"{lead_of_the_better_schedule():+.1f} dB"],
        ["Pairs of a best and a random schedule ranked rightly", f"{ranked.sum()} of {ranked.size}"],
    ]
    for name, end_to_end in (("the result", True), ("a proxy", False)):
        distances = distances_from_searched(end_to_end)
        each = ", ".join(f"{model} {distance:.1f}" for model, distance in distances.items())
        body.append([f"Steps from schedules searched on {name}", f"{fmean(distances.values()):.2f} ({each})"])
    return table(["Real models' data", "Our prior"], body)
