"""An error in the bookkeeping leaves the job with the right result and a note. Others pass through."""

import pytest
from comfy.model_management import InterruptProcessingException
from oricache.nodes import report as report_node
from oricache.nodes.caching.settings import OriCacheSettings
from oricache.nodes.reporting import prompt, results, stopwatch, store
from oricache.nodes.reporting.record import Record


def raising(error=None):
    def broken(*_, **__):
        raise error or RuntimeError("injected")

    return broken


@pytest.mark.parametrize(
    ("owner", "name", "task"),
    [
        (prompt.Prompt, "__init__", "file this run"),
        (results.Results, "file", "file this run"),
        (store, "note_other_settings", "file this run"),
        (store, "_broadcast", "show this run"),
        (Record, "progress", "show this run"),
        (stopwatch.Stopwatch, "__init__", "time this run"),
        (stopwatch.Stopwatch, "lap", "time this run"),
        (stopwatch.Stopwatch, "stop", "time this run"),
        (Record, "headline", "sum up this run"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_an_error_of_ours_becomes_a_note(host, graph, records, monkeypatch, caplog, owner, name, task):
    host.run(graph, "report")
    right = host.last
    host.executor.reset()
    monkeypatch.setattr(owner, name, raising())
    assert "execution_success" in host.run(graph, "report")
    assert (host.last == right).all() and records[1].steps == records[0].steps and records[1].status == "finished"
    assert sum(f"could not {task}" in note for note in records[1].notes) == 1
    (logged,) = (line for line in caplog.records if f"could not {task}" in line.message and line.exc_info)
    assert str(logged.exc_info[1]) == "injected"


@pytest.mark.parametrize("name", ["latest", "as_text", "as_chart"])
def test_a_report_that_cannot_be_made_says_so_and_the_job_goes_on(host, graph, monkeypatch, name):
    monkeypatch.setattr(report_node, name, raising())
    host.run(graph, "report")
    assert "could not make the report" in host.output("report")["text"][0]
    assert len(host.reported()) == (name != "latest")


def test_a_cancel_passes_through_the_bookkeeping(host, graph, records, monkeypatch):
    monkeypatch.setattr(stopwatch.Stopwatch, "lap", raising(InterruptProcessingException()))
    assert "execution_interrupted" in host.run(graph, "report")
    assert records[0].headline().startswith("Stopped at step 1 of 12") and records[0].notes == []


def test_the_models_error_is_not_hidden_by_one_of_ours(monkeypatch):
    monkeypatch.setattr(stopwatch.Stopwatch, "stop", raising())
    record = Record("OriCache", "FLUX", OriCacheSettings(), 3)
    with pytest.raises(ZeroDivisionError), store.reporting(record):
        raise ZeroDivisionError
    assert record.status == "stopped"
