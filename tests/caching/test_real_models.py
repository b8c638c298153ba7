"""The prior and the plans, against figures that others measured on real models. tests/data/README.md credits them."""

from statistics import fmean

import numpy as np
import pytest
from bench import real_fit, real_plans
from bench.data import rows_of
from environment import ROOT
from oricache.nodes.caching.tuned.budget import PRESETS
from oricache.nodes.caching.tuned.stream import Stream


def test_the_error_grows_in_a_gap_as_kalsea_measured_on_flux():
    ours, real = real_fit.errors_in_gaps()
    assert real.shape == (2, 7) and ours == pytest.approx(real, rel=0.2)


def test_the_schedule_that_kalsea_found_3_db_better_is_ahead():
    assert 2 < real_fit.lead_of_the_better_schedule() < 5


def test_all_the_golden_paths_best_schedules_rank_above_all_its_random_ones():
    ranked = real_fit.pairs_ranked_rightly()
    assert ranked.shape == (16, 32) and ranked.all()


@pytest.mark.parametrize(("end_to_end", "models", "most"), [(True, 2, 1.6), (False, 7, 1.8)])
def test_plans_lie_near_those_of_the_golden_path_lemica_and_meancache(end_to_end, models, most):
    distances = real_fit.distances_from_searched(end_to_end)
    assert len(distances) == models and fmean(distances.values()) < most


@pytest.mark.parametrize(("column", "stream"), [("video", Stream(1438560)), ("audio", Stream(13248, shift=3 / 12))])
def test_real_minimax_h3_changes_as_the_clock_ticks(column, stream):
    rows = rows_of("h3_changes.tsv")
    ticks = np.diff(stream.clock(np.array([1, *(float(row["sigma"]) for row in rows)])))
    changes = [float(row[f"{column}_change"]) for row in rows]
    assert np.corrcoef(np.log(ticks), np.log(changes))[0, 1] > 0.93


@pytest.mark.newest_only
def test_no_template_computes_more_than_in_release_0_3():
    for row in rows_of("templates.tsv"):
        for column, recipe in (("work", row), ("turbo_work", real_plans.with_turbo_lora(row))):
            for tau, before in zip(PRESETS.values(), row[column].split(","), strict=True):
                assert real_plans.template_work(recipe, tau) < float(before) + 1e-3, (row["template"], column, tau)


@pytest.mark.newest_only
def test_the_default_saves_a_third_of_the_templates_work():
    assert real_plans.saving_by_work(PRESETS["balanced"]) >= 1.5


@pytest.mark.parametrize(
    ("workflow", "template"), [("Z-Image Turbo", "image_z_image_turbo"), ("MiniMax H3", "video_minimax_h3_t2v")]
)
def test_a_workflows_note_gives_its_count_at_real_size(workflow, template):
    row = next(row for row in rows_of("templates.tsv") if row["template"] == template)
    note = f"computes {round(real_plans.template_work(row, 1.5) * int(row['steps']))} of {row['steps']} steps"
    assert note in (ROOT / "workflows" / f"OriCache {workflow}.json").read_text(encoding="utf-8")
