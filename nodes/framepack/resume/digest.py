"""Digests of data, and of ComfyUI's own patches. What cannot be described is refused, never guessed at."""

import enum
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...host.neighbours.objects import captured, code_of, file_of, is_stock

# Gives the parts of an object that its caller understands better than this module does, or None.
Describe = Callable[[Any], list[Any] | None]

_PLAIN = (type(None), bool, int, float, str, bytes, slice, range, enum.Enum, np.generic, torch.dtype, torch.device)


class Opaque(Exception):
    """Names something whose effect cannot be known from its data."""


def name_of(value: Any) -> str:
    """A patch is defined inside its node, so its full name begins with the node's."""
    name, folders = code_of(value).__qualname__.replace(".<locals>", ""), Path(file_of(value)).parts
    if "custom_nodes" in folders:
        return f"{name} in {folders[folders.index('custom_nodes') + 1]}"
    return name.split(".")[0] if is_stock(value) else name


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if not (is_stock(value) and hasattr(value, "__dict__")):
        return None
    name = code_of(value).__qualname__
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        held = list(captured(value).values())
        return [name, value.__code__.co_firstlineno, value.__defaults__, value.__kwdefaults__, held, vars(value)]
    return [name] if isinstance(value, type) else [name, vars(value)]


def _hash(value: Any, describe: Describe, holders: tuple[Any, ...]) -> bytes:
    """`holders` are the objects through which `value` was reached, outermost first."""
    if isinstance(value, _PLAIN):
        return hashlib.sha256(repr(value).encode()).digest()
    if type(value) in (Tensor, torch.nn.Parameter, np.ndarray):
        tensor = torch.as_tensor(value).detach().cpu().contiguous()
        total = hashlib.sha256(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        total.update(tensor.view(-1).view(torch.uint8).numpy().data)
        return total.digest()
    for depth, holder in enumerate(holders):
        if holder is value:
            return _hash(f"the holder at depth {depth}", describe, ())
    parts = describe(value) or _parts(value)
    if parts is None:
        patch = next((holder for holder in holders if isinstance(holder, FunctionType)), None)
        raise Opaque(f"{name_of(patch)}, which uses {name_of(value)}" if patch else name_of(value))
    hashes = [_hash(part, describe, (*holders, value)) for part in parts]
    if isinstance(value, set | frozenset):
        hashes.sort()
    return hashlib.sha256(b"".join([type(value).__name__.encode(), *hashes])).digest()


def digest(*values: Any, describe: Describe = lambda _: None) -> str:
    return _hash(values, describe, ()).hex()
