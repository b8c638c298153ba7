"""Builds the archive for the Comfy registry: the tracked files, less those in `.comfyignore`."""

import argparse
import subprocess
import zipfile
from pathlib import Path

from environment import ROOT


def _tracked(*options: str) -> set[str]:
    listing = subprocess.check_output(["git", "ls-files", "-z", "--cached", *options], cwd=ROOT, encoding="utf-8")
    return set(filter(None, listing.split("\0")))


def build(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(_tracked() - _tracked("--ignored", "--exclude-from=.comfyignore")):
            archive.write(ROOT / name, name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist" / "node.zip")
    out = parser.parse_args().out
    build(out)
    print(f"Wrote {out}")
