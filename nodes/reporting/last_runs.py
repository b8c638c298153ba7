"""What the editor shows: each node's last result, among the prompts that carry its workflow's id."""

from typing import Any

from .history import Started, recent
from .prompt import COMPARE_NODE, PIPE_NODE, REPORT_NODE
from .report import LEGENDS, details, folded, overview, total_text
from .results import Filed, results_of

SHEETS = (COMPARE_NODE, "OriCacheCompareResults")  # the nodes that draw one
LOOKED_THROUGH = 32  # prompts of one workflow

Json = dict[str, Any]


def _described(prompt: Started, sampler: str, runs: list[Filed]) -> list[Json]:
    by_id, cached = {run.record.id: run for run in runs}, prompt.message("execution_cached").get("nodes", ())
    return [
        record.as_dict()
        | {
            "id": record.id,
            "prompt": prompt.id,
            "node": by_id[record.id].patch_node or sampler,
            "sampler": sampler,
            "kind": prompt.results.prompt.kinds[sampler],
            "reused": sampler in cached and by_id[record.id].prompt_id != prompt.id,
            "stop_requested": record.stop_requested,
            "previews": sorted(record.previews),
            "details": details(record),
            "legend": LEGENDS[record.settings.method],
        }
        for record in folded([run.record for run in runs])
    ]


def runs_in(prompt: Started, ends: list[str] | None = None) -> list[Json]:
    """Those that lead to these nodes, or to any that the prompt runs."""
    by_sampler = prompt.results.by_sampler(ends or prompt.ends)
    return [one for sampler, runs in by_sampler.items() for one in _described(prompt, sampler, runs)]


def _report(prompt: Started, node: str) -> Json:
    records = folded([run.record for run in prompt.results.behind(node)])
    runs = {run["id"]: run for run in runs_in(prompt, [node])}  # equal samplers share one
    return {"time": prompt.time, "overview": overview(records), "runs": list(runs.values())}


def _outputs(prompts: list[Started]) -> Json:
    reports, sheets = {}, {}
    notes: dict[str, list[str]] = {}
    for prompt in prompts:
        for node, output in (prompt.outputs | prompt.results.outputs).items():
            kind = prompt.results.prompt.kinds.get(node)
            if kind == REPORT_NODE and node not in reports:
                reports[node] = _report(prompt, node)
            elif kind in SHEETS and node not in sheets:
                sheets[node] = {"time": prompt.time, "text": output["text"][0], "image": output["images"][0]}
            elif kind == PIPE_NODE:
                notes.setdefault(node, output["text"])
    return {"reports": reports, "sheets": sheets, "notes": notes}


def _samplers(prompts: list[Started]) -> Json:
    """`without` gives the time of each node's last prompt, if that ended well with no run of the node's."""
    runs: dict[str, list[Json]] = {}
    without: dict[str, float] = {}
    for prompt in prompts:
        for sampler, filed in prompt.results.by_sampler(prompt.ends).items():
            if sampler not in runs:
                runs[sampler] = _described(prompt, sampler, filed)
        if prompt.message("execution_success"):
            ran = prompt.results.prompt.upstream(prompt.ends)
            without = dict.fromkeys((node for node in ran if node not in runs), prompt.time) | without
    described = [run for of_sampler in runs.values() for run in of_sampler]
    return {"runs": sorted(described, key=lambda run: run["started"]), "without": without}


def _total(prompts: list[Started]) -> Json | None:
    """Of the last prompt to have ended."""
    if not (prompt := next((one for one in prompts if one.entry), None)):
        return None
    if records := prompt.records():
        return {"time": records[-1].started, "text": total_text(records)}
    return {"time": prompt.time, "text": "Nothing was sped up."}


def last_runs(workflow: str) -> Json:
    """`elsewhere` holds the runs of a job that is running for another workflow, or for none."""
    prompts = recent()
    own = [one for one in prompts if one.workflow == workflow and (not one.entry or results_of(one.id))]
    own = own[:LOOKED_THROUGH]
    sampled = [one for one in own if one.results.own or one.message("execution_success")]
    others = [one for one in prompts if one.workflow != workflow and not one.entry]
    return {
        **_samplers(sampled),
        **_outputs(own),
        "total": _total(sampled),
        "running": any(not one.entry for one in own),
        "elsewhere": [run for one in others for run in runs_in(one)],
    }
