"""ComfyUI's recent prompts, and what the cache did in each, as the editor needs them."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

from .record import Record
from .report import details, folded, overview, total_text
from .store import COMPARE_NODE, KEPT_PROMPTS, REPORT_NODE, Filed, Prompt, QueueItem, server

SHEETS = (COMPARE_NODE, "OriCacheCompareResults")  # the nodes that draw one


@dataclass(frozen=True)
class Started:
    """A prompt that is running or has ended."""

    item: QueueItem
    entry: dict[str, Any] | None  # in ComfyUI's history, once it has ended

    @property
    def id(self) -> str:
        return self.item[1]

    @property
    def outputs(self) -> dict[str, dict[str, Any]]:
        return self.entry["outputs"] if self.entry else {}

    def message(self, event: str) -> dict[str, Any]:
        """What ComfyUI said with this event, such as "execution_error"."""
        status = (self.entry or {}).get("status") or {}
        return dict(status.get("messages", ())).get(event, {})

    def wanted(self, prompt: Prompt) -> list[str]:
        """The nodes that the outputs to be run depend on, each after its sources."""
        return list(dict.fromkeys(node for output in self.item[4] for node in prompt.upstream(output)))

    def runs(self, prompt: Prompt) -> dict[str, list[Filed]]:
        """By sampler. Equal samplers share their runs, and a comparison's trials are left out."""
        nodes = [node for node in self.wanted(prompt) if prompt.node(node)["class_type"] != COMPARE_NODE]
        return {node: runs for node in prompt.with_copies(nodes) if (runs := prompt.runs_of(node))}

    def records(self) -> list[Record]:
        return list(
            {run.order: run.record for runs in self.runs(Prompt.of(self.item)).values() for run in runs}.values()
        )

    def outline(self) -> dict[str, Any]:
        """What never changes, and lets an editor tell whether the prompt is its own."""
        graph = {
            key: {"type": node.get("class_type"), "inputs": node.get("inputs", {})}
            for key, node in self.item[2].items()
        }
        try:
            workflow = self.item[3]["extra_pnginfo"]["workflow"]["id"]
        except (LookupError, TypeError):
            workflow = None
        return {"graph": graph, "workflow": workflow, "wanted": self.wanted(Prompt.of(self.item))}

    def outcome(self) -> dict[str, Any]:
        prompt = Prompt.of(self.item)
        records = self.records()
        ran = {*prompt.finished(), *self.message("execution_cached").get("nodes", ())}
        reports = [node for node in ran if prompt.node(node)["class_type"] == REPORT_NODE]
        error = self.message("execution_error")
        return {
            "runs": [one for node, runs in self.runs(prompt).items() for one in _described(prompt, runs, node)],
            "total": total_text(records) if records else "",
            "ran": sorted(ran),
            "reports": {node: _report(prompt, node) for node in reports},
            "sheets": {node: self.outputs[node] for node in self.outputs if prompt.node(node)["class_type"] in SHEETS},
            "fingerprints": {key: json.dumps(prompt.node(key).get("is_changed"), default=repr) for key in self.item[2]},
            "error": f"{error['node_type']} failed: {error['exception_message'].strip()}" if error else None,
            "cancelled": bool(self.message("execution_interrupted")),
        }


def _described(prompt: Prompt, runs: list[Filed], sampler: str | None = None) -> list[dict[str, Any]]:
    """`sampler` is the node to show them under, if not each one's own."""
    shown, by_id = prompt.graph.get_display_node_id, {run.record.id: run for run in runs}
    described = []
    for record in folded([run.record for run in runs]):
        run = by_id[record.id]
        node = sampler or run.sampler
        described.append(
            record.as_dict()
            | {"id": record.id, "node": shown(run.patch_node or node), "sampler": shown(node)}
            | {"reused": run.prompt_id != prompt.id, "stop_requested": record.stop_requested}
            | {"previews": sorted(record.previews), "details": details(record)}
        )
    return described


def _report(prompt: Prompt, node_id: str) -> dict[str, Any]:
    runs = prompt.runs_behind(node_id)
    return {"overview": overview(folded([run.record for run in runs])), "runs": _described(prompt, runs)}


def recent() -> tuple[list[Started], list[str]]:
    """The prompts that have started, latest first, and the ids of those that wait."""
    queue = server().prompt_queue
    with queue.mutex:
        running = [Started(item, None) for item in queue.currently_running.values()]
        ended = itertools.islice(reversed(queue.history.values()), KEPT_PROMPTS - len(running))
        return running + [Started(entry["prompt"], entry) for entry in ended], [item[1] for item in queue.queue]


def started(prompt_id: str) -> Started | None:
    return next((one for one in recent()[0] if one.id == prompt_id), None)
