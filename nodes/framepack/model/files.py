"""Finds a checkpoint's files in the host's model folders and reads their tables of contents."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import folder_paths
from safetensors import SafetensorError, safe_open
from torch import Tensor

_FOLDERS = ("diffusion_models", "diffusers")
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.safetensors")
_LANDMARK = "clean_x_embedder.proj.weight"  # whatever precedes it is the file's prefix
_TAIL = 256  # bytes


class Stored(NamedTuple):
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    def read(self) -> Tensor:
        """Maps the file anew, so that its pages leave memory with the tensor."""
        with safe_open(self.file, "pt") as tensors:
            return tensors.get_tensor(self.name)


def _roots() -> list[Path]:
    return [Path(root) for kind in _FOLDERS for root in folder_paths.get_folder_paths(kind)]


def model_names() -> list[str]:
    """Single files, and the folders that hold shards."""
    files = [
        name for name in folder_paths.get_filename_list("diffusion_models") if name.endswith((".safetensors", ".sft"))
    ]
    folders = {
        Path(name).parent.as_posix()
        for root in _roots()
        for name in folder_paths.recursive_search(str(root))[0]
        if _SHARD.fullmatch(name)
    }
    return sorted({*files, *folders} - {"."})


def locate(name: str) -> Path:
    for root in _roots():
        if (root / name).exists():
            return root / name
    raise ValueError(
        f"{name} is in neither models/diffusion_models nor models/diffusers. Put it there, or pick another."
    )


def _files_of(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(path.glob("*.safetensors"), key=lambda file: (not _SHARD.fullmatch(file.name), file.name))
        if not found:
            raise ValueError(
                f"The folder {path.name} holds no .safetensors file. Download the checkpoint's shards into it."
            )
        path = found[0]
    shard = _SHARD.fullmatch(path.name)
    if not shard:
        return [path]
    files = [path.with_name(f"{shard[1]}-{n + 1:05}-of-{shard[2]}.safetensors") for n in range(int(shard[2]))]
    missing = [file.name for file in files if not file.exists()]
    if missing:
        raise ValueError(
            f"A shard is missing from {path.parent.name}: {', '.join(missing)}. Download it into that folder."
        )
    return files


def _check_tail(file: Path) -> None:
    """Some downloaders give a file its full length first, and fill it in afterwards."""
    with file.open("rb") as stream:
        stream.seek(-min(_TAIL, file.stat().st_size), os.SEEK_END)
        if not any(stream.read()):
            raise ValueError(f"{file.name} ends in zeros, so its download did not finish. Download it again.")


def contents(path: Path) -> dict[str, Stored]:
    """Every tensor of a file, or of the set of shards that `path` holds or belongs to. Reads no weights."""
    stored = {}
    for file in _files_of(path):
        try:
            with safe_open(file, "pt") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    header = tensors.get_slice(name)
                    stored[name] = Stored(file, name, tuple(header.get_shape()), header.get_dtype())
        except SafetensorError as error:
            raise ValueError(
                f"{file.name} is truncated, damaged or not a safetensors file. Download it again."
            ) from error
        _check_tail(file)
    prefix = next((name.removesuffix(_LANDMARK) for name in stored if name.endswith(_LANDMARK)), "")
    return {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
