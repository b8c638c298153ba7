"""Finished sections on disk, each under the digest of what made it. The least recently used go first."""

import errno
import hashlib
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import folder_paths
import safetensors.torch
from torch import Tensor

LIMIT = 4 * 10**9  # bytes
KEEP_FREE = 10**9  # so that the finished video can still be saved
_SEAL = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Finished:
    latent: Tensor
    references: dict[int, Tensor]  # what `paper` learned here for later sections, by guidance pass


def folder() -> Path:
    return Path(folder_paths.get_system_user_directory("oricache"), "sections")


def _seal(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _mark_used(path: Path) -> None:
    """The file system's own clock is too coarse to order uses in quick succession."""
    now = time.time_ns()
    with suppress(OSError):
        os.utime(path, ns=(now, now))


def read(key: str) -> Finished | None:
    """None if it is absent or damaged."""
    path = folder() / f"{key}.section"
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if data[:_SEAL] != _seal(key, body := data[_SEAL:]):
        return None
    _mark_used(path)
    tensors = safetensors.torch.load(body)
    latent = tensors.pop("latent")
    return Finished(latent, {int(index): path for index, path in tensors.items()})


def _make_room(size: int) -> None:
    files = []
    for path in (*folder().glob("*.section"), *folder().glob("*.partial")):
        with suppress(FileNotFoundError):  # another ComfyUI may share the folder
            files.append((path.stat(), path))
    excess = size + sum(stat.st_size for stat, _ in files) - LIMIT
    for stat, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
        if excess > 0:
            path.unlink(missing_ok=True)
            excess -= stat.st_size
    if shutil.disk_usage(folder()).free < size + KEEP_FREE:
        raise OSError(errno.ENOSPC, f"less than {KEEP_FREE / 1e9:g} GB of the disk is free")


def write(key: str, section: Finished) -> None:
    """Leaves the whole file or none, and raises OSError for none."""
    tensors = {"latent": section.latent} | {str(index): path for index, path in section.references.items()}
    body = safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
    folder().mkdir(parents=True, exist_ok=True)
    _make_room(_SEAL + len(body))
    partial = folder() / f"{key}.{os.getpid()}.partial"
    try:
        with partial.open("wb") as file:
            file.writelines([_seal(key, body), body])
            file.flush()
            os.fsync(file.fileno())
        _mark_used(partial)
        partial.replace(folder() / f"{key}.section")
    finally:
        partial.unlink(missing_ok=True)
