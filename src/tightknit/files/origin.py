"""What a model remembers of its training file, in order to read later files alike."""

from dataclasses import dataclass, field

from tightknit.runtime.records import stored


@stored(
    "origin", "columns left_out has_header delimiter missing notations array_widths first_index"
)
@dataclass(frozen=True)
class Origin:
    """The defaults are those of a model that was fitted in memory."""

    columns: tuple[str, ...] = ()  # all of the file's, in order
    left_out: dict[str, str] = field(default_factory=dict)  # each with the reason
    has_header: bool = True
    delimiter: str | None = None
    missing: tuple[str, ...] = ()  # the user's own words for no value
    notations: dict[str, str] = field(default_factory=dict)  # of a "number" and of a "date"
    array_widths: dict[str, int] = field(default_factory=dict)  # of a NumPy file's arrays
    first_index: int | None = None  # of a LIBSVM file
