"""What every source of data does once it has its rows."""

from abc import ABC, abstractmethod

import msgspec
import numpy as np

from edge_sdk.data.examples import Encoder, Examples, Split
from edge_sdk.data.holdout import Plan, make_plan
from edge_sdk.data.names import listing, quote
from edge_sdk.data.rows import Rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics, Sums, merge_moments, moments, sums_of


class Source(ABC):
    def __init__(self) -> None:
        self._schema: Schema | None = None
        self._rows: Rows | None = None
        self._plan: Plan | None = None
        self._splits: dict[bool, tuple[Statistics, Split]] = {}
        self._refreshed = False

    @abstractmethod
    def _read(self, schema: Schema, *, anew: bool) -> Rows | None:
        """All the rows, or None if they are as they were. `anew` is set when the schema has changed."""

    def _reading_notes(self) -> list[str]:
        return []

    def refresh(self, schema: Schema) -> bool:
        """Read what is new. True if the rows differ from the last call's."""
        changed = self._load(schema) or not self._refreshed
        self._refreshed = True
        return changed

    def rows(self, schema: Schema) -> Rows:
        if schema != self._schema or self._rows is None:
            self._load(schema)
        assert self._rows is not None
        return self._rows

    def plan(self, schema: Schema) -> Plan:
        rows = self.rows(schema)
        self._plan = self._plan or make_plan(schema, rows)
        return self._plan

    def sums(self, schema: Schema) -> Sums:
        return sums_of(schema, self.rows(schema), self.plan(schema))

    def split(self, schema: Schema, statistics: Statistics, *, whole: bool = False) -> Split:
        """With `whole`, every row is on both sides, but for those that set a detector's threshold."""
        rows = self.rows(schema)
        if whole not in self._splits or self._splits[whole][0] != statistics:
            plan = make_plan(schema, rows, whole=True) if whole else self.plan(schema)
            encoder = Encoder(schema, _as_used(schema, statistics, rows, plan), rows)
            split = Split(Examples(encoder, plan.train), Examples(encoder, plan.held_out))
            self._splits[whole] = statistics, split
        return self._splits[whole][1]

    def notes(self) -> list[str]:
        """What was filled, skipped or guessed."""
        notes = self._reading_notes()
        if self._schema and self._rows and self._plan:
            notes += _training_notes(self._schema, self._rows, self._plan)
        for _, split in list(self._splits.values())[:1]:
            notes += unknown_categories(split.train.encoder)
        return notes

    def _let_go(self) -> None:
        """Frees the old rows before the new are put together."""
        self._rows, self._plan, self._splits = None, None, {}

    def _load(self, schema: Schema) -> bool:
        rows = self._read(schema, anew=schema != self._schema)
        if rows is not None:
            self._let_go()
            self._schema, self._rows, self._refreshed = schema, rows, False
        return rows is not None


class FixedSource(Source):
    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self._given = rows

    def _read(self, schema: Schema, *, anew: bool) -> Rows | None:
        return self._given if anew else None


def _as_used(schema: Schema, statistics: Statistics, rows: Rows, plan: Plan) -> Statistics:
    if schema.spec.scaling != "device" or not plan.training_rows.any():
        return statistics
    own = moments(rows.values, plan.training_rows, image=schema.is_image)
    return msgspec.structs.replace(statistics, inputs=merge_moments([own], schema.channels))


def _training_notes(schema: Schema, rows: Rows, plan: Plan) -> list[str]:
    notes = []
    if rows.alarms is not None and rows.alarms.any():
        notes.append(f"{rows.alarms.sum()} rows lie in alarms and are kept out of training")
    if plan.too_short:
        notes.append(
            f"{plan.too_short} rows lie in stretches shorter than the window of {schema.spec.window} "
            "and are not trained on"
        )
    if schema.numbers and len(rows) > 1:
        constant = np.fmin.reduce(rows.values) == np.fmax.reduce(rows.values)
        if constant.any():
            notes.append(f"constant columns: {listing(np.array(schema.numbers)[constant].tolist())}")
    return notes


def unknown_categories(encoder: Encoder) -> list[str]:
    notes = []
    rows = encoder.rows
    for column, name in enumerate(encoder.schema.categories):
        assert rows.codes is not None
        codes = rows.codes[:, column]
        unknown = codes[(codes >= 0) & (encoder.slots[:, column] < 0)]
        if len(unknown):
            values = listing((rows.labels[column][code] for code in np.unique(unknown)), 5)
            notes.append(f"column {quote(name)}: {len(unknown)} rows count as 'other', holding {values}")
    return notes
