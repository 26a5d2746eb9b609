"""The title and the friendly names that a report shows in place of the technical ones."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tightknit.metrics.comparison import ModelNames
from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import InputError, option, suggestion


class Naming(NamedTuple):
    """The user's own words for a report. None means the usual ones."""

    title: str | None = None
    models: ModelNames = ModelNames()
    columns: Mapping[str, str] = {}

    @classmethod
    def checked(
        cls, title: Any, model_name: Any, against_name: Any, columns: Any, known: Collection[str]
    ) -> "Naming":
        """Validate the arguments of `report`. `known` has the model's columns and targets."""
        texts = {"title": title, "model_name": model_name, "against_name": against_name}
        for name, text in texts.items():
            if text is not None:
                _check_text(name, text)
        return cls(title, ModelNames(model_name, against_name), check_column_names(columns, known))

    def column(self, name: str) -> str:
        return self.columns.get(name, name)


def check_column_names(given: Any, known: Collection[str]) -> dict[str, str]:
    """Return the friendly names by the columns' own, which may be given in any letter case."""
    if not isinstance(given := {} if given is None else given, Mapping):
        refuse_setting("column_names", "be a dict, such as {'mrr': 'Monthly revenue'}", given)
    by_case, names = {name.casefold(): name for name in known}, {}
    for key, text in given.items():
        if (own := str(key) if str(key) in known else by_case.get(str(key).casefold())) is None:
            raise InputError(
                f"{option('column_names')} names {key!r}, which is not a column of the model."
                + suggestion(key, known)
            )
        names[own] = _check_text("each name in column_names", text)
    shown = [names.get(name, name) for name in dict.fromkeys(known)]
    if twice := [text for text in names.values() if shown.count(text) > 1]:
        raise InputError(f"{option('column_names')} would call two columns {twice[0]!r}.")
    return names


def _check_text(name: str, text: Any) -> str:
    if not (isinstance(text, str) and text.strip()):
        refuse_setting(name, "be some text", text)
    return text
