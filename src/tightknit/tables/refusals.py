"""The problems in a table's columns, gathered so that one error names and cures them all."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tightknit.runtime.diagnostics import InputError, advice, counted

Key = str | int  # what the user calls a column

_MOST_SHOWN = 20  # findings
_MOST_WORDS, _LONGEST_WORD = 8, 60  # of one column, in the advice


@dataclass
class Strays:
    """The cells of one column that do not fit its kind."""

    finding: str  # cites the first of them
    kind: str | None  # that which the user can declare, to make them all missing
    count: int
    words: list[str]
    may_be_categories: bool = False  # the kind was only guessed

    @property
    def can_be_listed(self) -> bool:
        """Whether the words should be given to `missing` one by one."""
        are_few = len(self.words) <= _MOST_WORDS and max(map(len, self.words)) <= _LONGEST_WORD
        return are_few or not self.kind


@dataclass
class Refusals:
    """The reasons found so far to refuse a table.

    Each is raised as soon as it is added, except in a `gathered` block, which raises them all at
    its end. If the table comes in chunks, `read_rest` is first called to parse the later ones.
    """

    read_rest: Callable[[], None] = lambda: None
    _strays: dict[Key, Strays] = field(default_factory=dict)
    _questions: dict[str, dict[Key, str]] = field(default_factory=dict)  # with their findings
    _depth: int = 0

    def __bool__(self) -> bool:
        return bool(self._strays or self._questions)

    @property
    def has_only_strays(self) -> bool:
        return bool(self._strays and not self._questions)

    def clear(self) -> None:
        self._strays, self._questions = {}, {}

    def add(self, key: Key, finding: str, remedy: str) -> None:
        """Add a problem. Those with the same `remedy`, which is a sentence, share it."""
        with self.gathered():
            self._questions.setdefault(remedy, {}).setdefault(key, finding)

    def add_strays(self, key: Key, strays: Strays) -> None:
        with self.gathered():
            if (earlier := self._strays.setdefault(key, strays)) is not strays:
                earlier.count += strays.count
                earlier.words = list(dict.fromkeys(earlier.words + strays.words))[:1000]

    @contextmanager
    def gathered(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            if self and self._depth == 1:
                self.read_rest()
        except ValueError:  # It may follow from the cells that were refused, so they come first.
            if not self:
                raise
            if self._depth > 1:
                raise self._error() from None
        finally:
            self._depth -= 1
        if self and not self._depth:
            raise self._error()

    def _error(self) -> InputError:
        lines = [" ".join([*_first(f.values()), remedy]) for remedy, f in self._questions.items()]
        if strays := self._strays.values():
            counts = (f" (the first of {s.count:,} such cells)" * (s.count > 1) for s in strays)
            findings = [f"{s.finding}{count}." for s, count in zip(strays, counts, strict=True)]
            space = "\n" if findings[1:] else " "
            lines.append(space.join([*_first(findings), self._remedy_for_strays()]))
        return InputError("\n".join(lines))

    def _remedy_for_strays(self) -> str:
        strays = self._strays
        is_one = sum(s.count for s in strays.values()) == 1
        them, they_stand = ("it", "it stands") if is_one else ("them", "they stand")
        kinds = {key: s.kind for key, s in strays.items() if not s.can_be_listed}
        words = {key: s.words if s.words[1:] else s.words[0] for key, s in strays.items()}
        words = {key: given for key, given in words.items() if key not in kinds}
        if kinds and words:  # Two options are needed, and each goes on a line of its own.
            cures = f"{advice('missing', words)}\nand {advice('kinds', kinds)}"
        else:
            cures = advice("kinds", kinds) if kinds else advice("missing", words)
        remedy = f"Correct {them}, or give {cures} if {they_stand} for no value."
        if all(s.may_be_categories for s in strays.values()) and not (kinds and words):
            holds = "columns hold" if len(strays) > 1 else "column holds"
            remedy += f" If the {holds} categories, give "
            remedy += f"{advice('kinds', dict.fromkeys(strays, 'category'))}."
        return remedy


def _first(findings: Collection[str]) -> list[str]:
    more = f"The like is found in {counted(len(findings) - _MOST_SHOWN, 'more column')}."
    return [*findings][:_MOST_SHOWN] + [more] * (len(findings) > _MOST_SHOWN)
