"""Finds a checkpoint's files in the host's model folders, and reads their tables of contents."""

import json
import math
import re
from pathlib import Path
from typing import NamedTuple

import folder_paths
import torch

_FOLDERS = ("diffusion_models", "diffusers")
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.safetensors")
FLOATS = {
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
}
_LANDMARK = "clean_x_embedder.proj.weight"  # whatever precedes it is the file's prefix
_LONGEST_HEADER = 10**8  # the format's own limit


class Stored(NamedTuple):
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str
    start: int  # in the file
    size: int  # bytes

    def read(self, limit: int | None = None) -> bytes:
        with self.file.open("rb") as stream:
            stream.seek(self.start)
            return stream.read(min(self.size, limit or self.size))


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


def files_of(path: Path) -> list[Path]:
    """The file itself, or the set of shards that `path` holds or belongs to."""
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


def stamps(files: list[Path]) -> list[tuple[int, int, int]]:
    """What changes when a file is replaced or written to, even if its date is then set back."""
    return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)]


def _table_of_contents(file: Path) -> list[Stored]:
    """Read here because the safetensors library maps the whole file copy-on-write, even to list it."""
    length = file.stat().st_size
    try:
        with file.open("rb") as stream:
            header_size = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(min(header_size, _LONGEST_HEADER)))
        header.pop("__metadata__", None)
        tensors = []
        for name, entry in header.items():
            start, stop = (8 + header_size + offset for offset in entry["data_offsets"])
            tensor = Stored(file, name, tuple(entry["shape"]), entry["dtype"], start, stop - start)
            if tensor.dtype in FLOATS and tensor.size != math.prod(tensor.shape) * FLOATS[tensor.dtype].itemsize:
                raise ValueError(f"{name} has the wrong size")
            tensors.append(tensor)
        if max(tensor.start + tensor.size for tensor in tensors) != length:
            raise ValueError("the file has the wrong length")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{file.name} is truncated, damaged or not a safetensors file. Download it again.") from error
    return sorted(tensors, key=lambda tensor: tensor.start)


def contents(path: Path) -> dict[str, Stored]:
    """Every tensor of a checkpoint, by its name less the file's prefix. Reads no weights."""
    tensors = [tensor for file in files_of(path) for tensor in _table_of_contents(file)]
    prefix = next((one.name.removesuffix(_LANDMARK) for one in tensors if one.name.endswith(_LANDMARK)), "")
    return {one.name.removeprefix(prefix): one for one in tensors if one.name.startswith(prefix)}
