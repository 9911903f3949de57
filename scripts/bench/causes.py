#!/usr/bin/env python3
"""Checks `stoker diagnose` against a folder of labelled logs.

The folder has the logs and a `cases.tsv` with the columns `file` and `cause`. The cause of a
healthy log is `none`. Exits with 1 if the first cause found in any log is not its label.
"""

import argparse
import csv
import os
import sys
from pathlib import Path

from tui.diagnosis import diagnose_file


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=os.environ.get("STOKER_FAILURE_LOGS"),
        help="by default, $STOKER_FAILURE_LOGS",
    )
    folder = parser.parse_args().folder
    if not folder or not (folder / "cases.tsv").is_file():
        parser.error("give a folder that has a cases.tsv, or set STOKER_FAILURE_LOGS to one")
    with (folder / "cases.tsv").open(encoding="utf-8") as table:
        labels = {row["file"]: row["cause"] for row in csv.DictReader(table, delimiter="\t")}
    right = 0
    for name, label in labels.items():
        found = next((finding.cause for finding in diagnose_file(folder / name)), "none")
        if found == label:
            right += 1
        else:
            print(f"{name}: labelled {label}, but found {found}")
    print(f"{right} of {len(labels)} logs got their labelled cause")
    return 0 if labels and right == len(labels) else 1


if __name__ == "__main__":
    sys.exit(main())
