"""Looks into other code's objects: whose they are, what they are called, and what they hold."""

import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import comfyui_version
import torch
from comfy.model_patcher import ModelPatcher

EMPTY_CELL = CellType()  # of a closure, for a variable that was never given a value

_HOST = tuple(Path(comfyui_version.__file__).resolve().parent / name for name in ("comfy", "comfy_api", "comfy_extras"))
_OURS, _TORCH = Path(__file__).resolve().parents[2], Path(torch.__file__).resolve().parent
_NOT_ENTERED = (torch.Tensor, torch.nn.Module, ModelPatcher, ModuleType, type, str, int, float, type(None))
_DEEPEST, _MOST_MEMBERS = 8, 256


def code_of(thing: Any) -> Any:
    """The function or class that says what `thing` does."""
    thing = thing.func if isinstance(thing, functools.partial) else thing
    thing = thing.__func__ if isinstance(thing, MethodType) else thing
    return thing if isinstance(thing, FunctionType | type) else type(thing)


def file_of(thing: Any) -> str:
    try:
        return inspect.getfile(code_of(thing))
    except (TypeError, OSError):  # built in
        return ""


@functools.lru_cache(maxsize=256)
def _lies_in(file: str, *folders: Path) -> bool:
    return bool(file) and any(Path(file).resolve().is_relative_to(folder) for folder in folders)


def is_stock(thing: Any) -> bool:
    """Whether its code is ComfyUI's own."""
    return _lies_in(file_of(thing), *_HOST)


def is_foreign(thing: Any) -> bool:
    """Whether its code is another pack's."""
    return not _lies_in(file_of(thing), *_HOST, _TORCH, _OURS)


def short_name(thing: Any) -> str:
    """A function that is defined inside another, as a patch is in its node, goes by the outer name."""
    code = code_of(thing)
    return code.__name__ if isinstance(code, type) else code.__qualname__.split(".<locals>")[0]


def captured(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != EMPTY_CELL}


def _members(thing: Any) -> list[tuple[Any, Any]]:
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, list | tuple):
        return [(None, member) for member in thing]
    if isinstance(thing, functools.partial):
        return [(None, thing.func), (None, thing.args), *thing.keywords.items()]
    if isinstance(thing, MethodType):
        return [(None, thing.__self__), (None, thing.__func__)]
    if isinstance(thing, FunctionType):
        return [*captured(thing).items(), *vars(thing).items()]
    return list(getattr(thing, "__dict__", {}).items())


def walk(root: Any, ignored: tuple[str, ...] = ()) -> Iterator[tuple[Any, str, Any]]:
    """The holder, name and value of all that `root` holds, however deep. A list's members go by the list's name."""
    level, seen = [("", root)], set()
    for _ in range(_DEEPEST):
        deeper = []
        for name, holder in level:
            if id(holder) in seen or isinstance(holder, _NOT_ENTERED) or _is_ours(holder):
                continue
            seen.add(id(holder))
            for key, member in _members(holder)[:_MOST_MEMBERS]:
                key = key if isinstance(key, str) else name
                if key not in ignored:
                    yield holder, key, member
                    deeper.append((key, member))
        level = deeper


def _is_ours(thing: Any) -> bool:
    return not isinstance(thing, dict | list | tuple) and _lies_in(file_of(thing), _OURS)
