"""Reads the tab-separated tables of this package."""

import csv
from importlib import resources


def read_table(path: str) -> list[dict[str, str]]:
    text = resources.files(__package__).joinpath(path).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines(), delimiter="\t"))
