"""A rival's predictions as a table, for `evaluate(..., against=predictions)`.

Rows are paired with those of X by position, so whatever suggests another order is an error.
"""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.evaluation.rivals import AGAINST
from tightknit.files.options import Files
from tightknit.files.reading import Expected
from tightknit.files.source import Source
from tightknit.runtime.diagnostics import InputError, counted, listing, without_warnings
from tightknit.tables.identifiers import names_identifiers
from tightknit.tables.kinds import without_zeros
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.sources.cells import are_numbers
from tightknit.tables.sources.frames import Frame
from tightknit.tables.sources.sheet import Sheet

_EXTRAS = re.compile(r".+_std|(.+_)?reason_\d+(_effect)?")  # what `tightknit predict` may add


@dataclass(frozen=True)
class GivenPredictions:
    """The columns of a table that may be predictions. Each task says what it makes of them."""

    sheet: Sheet
    names: list[str]

    @classmethod
    def read(cls, given: Any, X: Any, y: Any, targets: Sequence[str]) -> "GivenPredictions":
        """Read an array, a series, a data frame, a dict of columns, a path or `Files`.

        A column that X has too, such as an identifier, is only used to check the rows' order.
        """
        _check_index(given, X, y)
        sheet = _whole_sheet(Files(given) if isinstance(given, str | os.PathLike) else given)
        names = [name for name in sheet.names if name not in sheet.index]
        if len(names) > 1 and sheet.has_header:
            wanted = {target.casefold() for target in targets}
            others = [name for name in names if name.casefold() not in wanted]
            keys = _shared_sheet(X, others)
            for name in keys.names if len(keys) == len(sheet) else ():
                _check_same_order(name, sheet, keys)
            unused = [n for n in others if names_identifiers(n) or _EXTRAS.fullmatch(n)]
            names = [name for name in names if name not in (*keys.names, *unused)]
        if not names:
            raise InputError(
                f"{AGAINST} has no column of predictions, only {listing(sheet.names)}."
            )
        return cls(sheet, names)

    def __len__(self) -> int:
        return len(self.sheet)

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def has_names(self) -> bool:
        return self.sheet.has_header

    def find(self, *spellings: str) -> str | None:
        """Return the column that has one of these names, in any letter case, or None."""
        found = map(self.sheet.lookup, spellings if self.has_names else ())
        return next((name for name in found if name in self.names), None)

    def has_any(self, names: Sequence[str]) -> bool:
        return self.find(*names) is not None

    def numbers(self, wanted: Sequence[str]) -> Floats:
        """Return the predictions of the outputs `wanted`, as an array of shape (rows, outputs).

        They are found by name. A lone column needs no name, and an array's are taken in order.
        """
        is_plain = self.width == 1 or not self.has_names
        found = self.names if is_plain else list(filter(None, map(self.find, wanted)))
        if not len(found) == len(wanted) == self.width:
            self.refuse(f"{counted(len(wanted), 'column')}, for {listing(wanted)}")
        return np.column_stack([self.column_of_numbers(name) for name in found])

    def column_of_numbers(self, name: str) -> Floats:
        if are_numbers(cells := self.sheet.columns[name]):
            values = np.asarray(cells.to_numpy(zero_copy_only=False), np.float64)
        else:
            column = self.sheet.column(name)
            has_commas = self.sheet.delimiter == ";" and any("," in text for text in column.texts)
            values = parse_numbers(column.texts, "comma" if has_commas else "point")[column.codes]
        self.refuse_cells(name, ~np.isfinite(values), "which is not a finite number")
        return values

    def texts(self, name: str) -> NDArray[np.object_]:
        return _texts(self.sheet, name)

    def refuse_cells(self, name: str, is_bad: NDArray[np.bool_], reason: str) -> None:
        if is_bad.any():
            cited = self.sheet.column(name).cite_row(int(is_bad.argmax()))
            raise InputError(f"In {AGAINST}: {cited}, {reason}.")

    def refuse(self, needed: str) -> NoReturn:
        held = listing(self.names) if self.has_names else counted(self.width, "unnamed column")
        raise InputError(
            f"It is not clear how to read {AGAINST}, which has {held}. Give {needed}, and no "
            "others that the scored table lacks."
        )


def _whole_sheet(given: Any) -> Sheet:
    if isinstance(given, Files):
        source = Source.of(given)
        return Sheet.concatenated(list(source.whole_sheets(Expected())), source.name)
    outline = (frame := _frame(given)).outline()
    if outline.twins:
        raise InputError(f"{AGAINST} has two columns named {listing(outline.twins.values())}.")
    return frame.filled(outline, {name: i for i, name in enumerate(outline.names)})


def _frame(given: Any) -> Frame:
    held = nw.from_native(given, pass_through=True, allow_series=True)
    if isinstance(held, nw.Series):
        return Frame(len(held), [held.name or 0], lambda _: held)
    if isinstance(held, nw.DataFrame | dict):
        return Frame.of(given)
    if (array := np.asarray(given)).ndim not in (1, 2) or not array.size:
        kind = f"shape {array.shape}" if array.ndim else f"a {type(given).__name__}"
        raise InputError(
            f"{AGAINST} must be a fitted model, or a column or a table of predictions; got {kind}."
        )
    return Frame.of_array(array.reshape(len(array), -1))


def _shared_sheet(X: Any, names: Collection[str]) -> Sheet:
    """Return those of the columns `names` that X has."""
    if isinstance(X, Files):
        source, pieces = Source.of(X), []
        with without_warnings():  # They are given when X is scored.
            for sheet in source.sheets(Expected()) if source.can_be_reread else ():
                own = {name: found for name in names if (found := sheet.lookup(name))}
                pieces.append(Sheet({n: sheet.columns[own[n]] for n in own}, sheet.places))
        return Sheet.concatenated(pieces or [Sheet.typed("", {}, 0)], source.name)
    if not isinstance(nw.from_native(X, pass_through=True), nw.DataFrame | dict):
        return Sheet.typed("", {}, 0)
    outline = (frame := Frame.of(X)).outline()
    own = {name: found for name in names if (found := outline.lookup(name))}
    return frame.filled(outline, {name: outline.names.index(own[name]) for name in own})


def _texts(sheet: Sheet, name: str) -> NDArray[np.object_]:
    column = sheet.column(name)
    return np.array(list(map(without_zeros, column.texts)), object)[column.codes]


def _check_same_order(name: str, sheet: Sheet, keys: Sheet) -> None:
    theirs, ours = _texts(sheet, name), _texts(keys, name)
    if not (differs := theirs != ours).any():
        return
    # Any other column may only have been spelled differently, as dates often are.
    if names_identifiers(name) or sorted(theirs) == sorted(ours):
        row = int(differs.argmax())
        raise InputError(
            f"{AGAINST} does not have the scored rows in their order. "
            f"{sheet.column(name).cite_row(row)}, where the scored table has {ours[row]!r}."
        )


def _check_index(given: Any, X: Any, y: Any) -> None:
    """Raise an error unless the predictions' pandas index agrees with that of X, or else of y."""

    def index_of(values: Any) -> Any:
        is_pandas = nw.dependencies.is_pandas_series, nw.dependencies.is_pandas_dataframe
        return values.index if any(test(values) for test in is_pandas) else None

    name, ours = ("y", index_of(y)) if index_of(X) is None else ("X", X.index)
    if (theirs := index_of(given)) is None or ours is None or len(theirs) != len(ours):
        return
    # Predictions that were put in a new series are numbered from 0, which says nothing of their
    # order, unless the rows have those same numbers.
    is_default = np.array_equal(theirs, np.arange(len(theirs)))
    if not (theirs.equals(ours) or (is_default and not theirs.isin(ours).all())):
        raise InputError(
            f"The index of {AGAINST} differs from that of {name}. To pair the rows by index, give "
            f"predictions.loc[{name}.index]. To pair them by position, give predictions.to_numpy()."
        )
