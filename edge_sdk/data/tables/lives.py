"""Test targets from data.test_life: the life left after each machine's last row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_sdk.data.paths import find_files
from edge_sdk.data.rows import Rows, changes
from edge_sdk.data.tables.notes import Notes, place
from edge_sdk.data.tables.numbers import read_numbers
from edge_sdk.data.tables.text_file import TextFile
from edge_sdk.errors import FedrhbError


def with_lives(rows: Rows, paths: Sequence[str]) -> Rows:
    lives: list[float] = []
    for path in find_files(paths):
        file = TextFile(path, (), "utf-8", None)
        for block in filter(None, [*file.blocks(), file.last_line(Notes())]):
            values = read_numbers(block.columns[-1], block.decimal)[0]
            if not np.isfinite(values).all():
                raise FedrhbError(
                    f"{place(file.name, block.lines[np.isfinite(values).argmin()])}: this is no number"
                )
            lives += values.tolist()
    last = np.roll(changes(rows.series), -1)
    if len(lives) != last.sum():
        raise FedrhbError(
            f"data.test_life has {len(lives)} values, and the test data has {last.sum()} machines"
        )
    targets = np.full((len(rows), 1), np.nan, np.float32)
    targets[last, 0] = lives
    return replace(rows, targets=targets)
