"""Reads the tables of others' data, which tests/data/README.md credits."""

import csv

from environment import ROOT


def rows_of(name: str) -> list[dict[str, str]]:
    with (ROOT / "tests" / "data" / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))
