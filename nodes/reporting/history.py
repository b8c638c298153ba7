"""The prompts in ComfyUI's queue and history, each with its results."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .prompt import Prompt
from .record import Record
from .results import Results, results_of
from .store import server


@dataclass(frozen=True)
class Started:
    """A prompt that is running or has ended."""

    item: Any  # (number, id, nodes, extra data, the output nodes to run)
    entry: dict[str, Any] | None  # in ComfyUI's history, once it has ended

    @property
    def id(self) -> str:
        return self.item[1]

    @property
    def ends(self) -> list[str]:
        return self.item[4]

    @property
    def workflow(self) -> str | None:
        try:
            return self.item[3]["extra_pnginfo"]["workflow"]["id"]
        except (LookupError, TypeError):
            return None

    @property
    def outputs(self) -> dict[str, dict[str, Any]]:
        return self.entry["outputs"] if self.entry else {}

    @cached_property
    def results(self) -> Results:
        return results_of(self.id) or Results(Prompt(self.id, self.item[2]))

    @property
    def time(self) -> float:
        """When it began, in seconds since 1970."""
        began = self.message("execution_start")
        return began["timestamp"] / 1000 if began else self.results.first_seen

    def message(self, event: str) -> dict[str, Any]:
        """What ComfyUI said with this event, such as "execution_error"."""
        status = (self.entry or {}).get("status") or {}
        return dict(status.get("messages", ())).get(event, {})

    def shown_as(self, node: str) -> str:
        """The editor's node for an output's, which may be a loop's copy."""
        return (self.entry or {}).get("meta", {}).get(node, {}).get("display_node", node)

    def records(self) -> list[Record]:
        return [run.record for run in self.results.behind(*self.ends)]


def recent() -> list[Started]:
    """A running one first, and then the latest."""
    queue = server().prompt_queue
    with queue.mutex:
        running = [Started(item, None) for item in queue.currently_running.values()]
        return running + [Started(entry["prompt"], entry) for entry in reversed(queue.history.values())]


def started(prompt_id: str) -> Started | None:
    return next((one for one in recent() if one.id == prompt_id), None)


def is_waiting(prompt_id: str) -> bool:
    queue = server().prompt_queue
    with queue.mutex:
        return any(item[1] == prompt_id for item in queue.queue)
