"""Any installed cache node, as a rival."""

import asyncio
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import folder_paths
import nodes
import server

_READERS: dict[str, Callable[[str], Any]] = {
    "INT": int,
    "FLOAT": float,
    "BOOLEAN": lambda text: {"true": True, "false": False}[text.lower()],
}


async def _install(folder: Path | None) -> None:
    if not hasattr(server.PromptServer, "instance"):
        server.PromptServer(asyncio.get_running_loop())  # packs add routes to it; it never listens
    if folder:
        folder_paths.add_model_folder_path("custom_nodes", str(folder))
    await nodes.init_extra_nodes(init_api_nodes=False)


def _value(name: str, kind: Any, options: dict[str, Any], typed: str | None) -> Any:
    choices = kind if isinstance(kind, list | tuple) else options.get("options")
    if typed is None:
        if "default" not in options and not choices:
            sys.exit(f"--rival: the input {name} has no default. Give it as {name}=value.")
        return options["default"] if "default" in options else choices[0]  # type: ignore[index]
    try:
        return {str(choice): choice for choice in choices}[typed] if choices else _READERS.get(kind, str)(typed)
    except (KeyError, ValueError):
        sys.exit(f"--rival: {name} is {typed!r}, and must be {f'one of {list(choices)}' if choices else kind}.")


def rival(text: str, folder: Path | None = None) -> Callable[[Any], Any]:
    """From "NodeId name=value ...", a function that patches a model. Inputs that are not given take their defaults."""
    node_id, *settings = shlex.split(text) or [""]
    if node_id not in nodes.NODE_CLASS_MAPPINGS:
        asyncio.run(_install(folder))
    if node_id not in nodes.NODE_CLASS_MAPPINGS:
        sys.exit(f"--rival: no node has the id {node_id!r}. Use its class_type from a workflow exported for the API.")
    node = nodes.NODE_CLASS_MAPPINGS[node_id]
    declared = node.INPUT_TYPES()
    inputs: dict[str, Any] = {
        name: (*spec, {})[:2] for name, spec in (declared["required"] | declared.get("optional", {})).items()
    }
    socket = next((name for name, (kind, _) in inputs.items() if kind == "MODEL"), None)
    if not socket or "MODEL" not in node.RETURN_TYPES:
        sys.exit(f"--rival: {node_id} does not take and return a MODEL, so it is not a cache node.")
    typed = dict(setting.partition("=")[::2] for setting in settings)
    if unknown := typed.keys() - inputs.keys():
        sys.exit(f"--rival: {node_id} has no input {', '.join(sorted(unknown))}. It has {', '.join(inputs)}.")
    values = {
        name: _value(name, kind, options, typed.get(name))
        for name, (kind, options) in inputs.items()
        if name != socket and (name in declared["required"] or name in typed or "default" in options)
    }

    def patch(model: Any) -> Any:
        outputs = getattr(node(), node.FUNCTION)(**{socket: model}, **values)
        return outputs[list(node.RETURN_TYPES).index("MODEL")]

    return patch
