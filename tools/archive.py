"""Builds the archive for the Comfy registry: the tracked files, less those in `.comfyignore`."""

import argparse
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from environment import ROOT

# The registry's scanner matches raw text, in comments and JavaScript too, and a match keeps a release from the Manager.
# Its rules are not published: these are what publishers report, and the calls that the registry's standards forbid.
_FLAGGED = re.compile(
    r"import_module|__import__|\.(?:send|connect|bind)\(|(?<![\w.])(?:eval|exec)\(|subprocess|os\.(?:system|environ|getenv)"
    r"|urlopen|socket\.socket|pickle\.load|pip install"
)
_SCANNED = (".py", ".js")


def _tracked(*options: str) -> set[str]:
    listing = subprocess.check_output(["git", "ls-files", "-z", "--cached", *options], cwd=ROOT, encoding="utf-8")
    return set(filter(None, listing.split("\0")))


def flagged(path: Path) -> list[str]:
    """Each place in an archive that the scanner would flag, as `file:line: text`."""
    with zipfile.ZipFile(path) as archive:
        return [
            f"{name}:{number}: {found}"
            for name in archive.namelist()
            if name.endswith(_SCANNED)
            for number, line in enumerate(archive.read(name).decode().splitlines(), 1)
            for found in _FLAGGED.findall(line)
        ]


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
    if places := flagged(out):
        sys.exit("\n".join(["The registry's scanner would flag these. Reword them before publishing:", *places]))
