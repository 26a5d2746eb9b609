"""Decoding of Arrow's encoded, view and extension types, which most of its kernels do not take."""

import json
from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TEXT = pa.large_string()
TEXT_COPIES = 3  # how many copies of a chunk's text exist while it is parsed

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
_VIEWS = {pa.string_view(): TEXT, pa.binary_view(): pa.large_binary()}
# Repeated texts may decode to more than 2 GB, which needs the large types.
_LARGE = _VIEWS | {pa.string(): TEXT, pa.binary(): pa.large_binary()}
# pandas stores a period as a count from 1970. These functions format it as pandas does.
_PERIODS: dict[str, Callable[[int], Any]] = {
    "Y-DEC": lambda n: 1970 + n,
    "Q-DEC": lambda n: f"{1970 + n // 4}Q{n % 4 + 1}",
    "M": lambda n: np.datetime64(n, "M"),
    "W-SUN": lambda n: f"{np.datetime64(7 * n - 10, 'D')}/{np.datetime64(7 * n - 4, 'D')}",
    "D": lambda n: np.datetime64(n, "D"),
}


def plain(array: Any, notes: Mapping[bytes, bytes] | None = None) -> Any:
    """Return an array with no dictionary, run-end, view or extension type at any depth.

    `notes` is its field's metadata, which describes any extension type that is not registered.
    """
    kind, notes = array.type, notes or {}
    if isinstance(kind, pa.BaseExtensionType):
        details = getattr(kind, "__arrow_ext_serialize__", bytes)()
        return _extension(plain(array.storage), kind.extension_name, details, kind)
    if name := notes.get(b"ARROW:extension:name"):
        details = notes.get(b"ARROW:extension:metadata", b"")
        return _extension(plain(array), name.decode(errors="replace"), details, kind)
    if coded := _values_and_indices(array):
        return plain(coded[0]).take(coded[1])
    if isinstance(kind, _LISTS):  # Arrow's own cast from a list view loses items.
        items = plain((lists := _as_lists(array)).flatten(), kind.field(0).metadata)
        offsets, mask = _offsets(lists), array.is_null()
        if pa.types.is_map(kind):
            return pa.MapArray.from_arrays(offsets.astype(np.int32), *items.flatten(), mask=mask)
        return pa.LargeListArray.from_arrays(offsets, items, mask=mask)
    if pa.types.is_struct(kind) and kind.num_fields:
        parts = map(plain, array.flatten(), (field.metadata for field in kind))
        return pa.StructArray.from_arrays(parts, [f.name for f in kind], mask=array.is_null())
    return array.cast(_LARGE[kind]) if kind in _LARGE else array


def decoded_sizes(array: Any) -> NDArray[Any] | int:
    """Return about how many bytes each cell takes to decode and parse, or one number for all."""
    kind = (array := getattr(array, "storage", array)).type
    if coded := _values_and_indices(array):
        each = np.broadcast_to(decoded_sizes(coded[0]), len(coded[0]))
        return np.asarray(pa.array(each).take(coded[1]).fill_null(8))
    if isinstance(kind, _LISTS):
        items = (lists := _as_lists(array)).flatten()
        sizes, offsets = decoded_sizes(items), _offsets(lists)
        if isinstance(sizes, int):
            return 8 + sizes * np.diff(offsets)
        return 8 + np.diff(np.append(0, np.cumsum(sizes))[offsets])
    if pa.types.is_struct(kind):
        return sum(map(decoded_sizes, array.flatten()))
    if kind in _VIEWS and len(array):  # Views may share their text. Each starts with its length.
        lengths = np.frombuffer(array.buffers()[1], np.int32, 4 * (array.offset + len(array)))
        lengths = lengths[4 * array.offset :: 4] * np.asarray(array.is_valid(), np.int64)
        return 8 + TEXT_COPIES * lengths
    if kind in (pa.string(), pa.binary(), TEXT, pa.large_binary()):
        return 8 + TEXT_COPIES * np.asarray(pc.binary_length(array).fill_null(0), np.int64)
    return 8 + TEXT_COPIES * kind.byte_width if pa.types.is_fixed_size_binary(kind) else 8


def _values_and_indices(array: Any) -> tuple[Any, Any] | None:
    """Return a dictionary or run-end encoded array's values, and each cell's index into them."""
    if pa.types.is_dictionary(array.type):
        return array.dictionary, array.indices
    if pa.types.is_run_end_encoded(array.type):
        first, n_runs = array.find_physical_offset(), array.find_physical_length()
        ends, rows = array.run_ends.slice(first, n_runs), array.offset + np.arange(len(array))
        return array.values.slice(first, n_runs), np.searchsorted(ends, rows, "right")
    return None


def _as_lists(array: Any) -> Any:
    """Return a map as its lists of entries, and any other kind of list as it is."""
    return array.view(pa.list_(array.type.field(0))) if pa.types.is_map(array.type) else array


def _offsets(lists: Any) -> NDArray[np.int64]:
    """Return where each list starts in `lists.flatten()`, and where the last one ends."""
    return np.append(0, np.cumsum(lists.value_lengths().fill_null(0).to_numpy(), dtype=np.int64))


def _extension(storage: Any, name: str, details: bytes, kind: Any) -> Any:
    """Return the values that an extension type's storage stands for."""
    spell: Callable[[Any], Any] | None = None
    if name == "arrow.bool8":
        return storage.cast(pa.bool_())
    if getattr(kind, "permutation", None):  # a tensor whose axes are stored in another order
        order = np.arange(kind.storage_type.list_size).reshape(kind.shape)
        starts = np.arange(0, len(storage.values), order.size)[:, None]
        items = storage.values.take((starts + order.transpose(kind.permutation).ravel()).ravel())
        return pa.LargeListArray.from_arrays(storage.offsets, items, mask=storage.is_null())
    if name == "arrow.uuid":
        spell = lambda cell: UUID(bytes=cell)  # noqa: E731
    elif name == "pandas.period":
        spell = _PERIODS.get(json.loads(details)["freq"])
    elif name == "pandas.interval":  # as pandas writes it: (0, 1]
        closed = json.loads(details)["closed"]
        opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
        spell = (opening + "{0[left]}, {0[right]}" + closing).format
    if spell is None:
        return storage
    return pa.array([None if c is None else str(spell(c)) for c in storage.to_pylist()], TEXT)
