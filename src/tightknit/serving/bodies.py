"""The bodies of requests and of answers, as JSON or CSV."""

import asyncio
import json
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from tightknit.files.formats.opening import is_binary
from tightknit.files.options import Files
from tightknit.files.writing import csv_chunks
from tightknit.prediction.batches import Columns, arrow_table

JSON, CSV = "application/json", "text/csv"
_MOST_SECONDS = 60
_ENCODER = json.JSONEncoder(check_circular=False, default=lambda moment: moment.isoformat())


class MediaType(NamedTuple):
    kind: str
    charset: str


def media_type(request: Request) -> MediaType:
    kind, _, rest = request.headers.get("content-type", "").lower().partition(";")
    if (kind := kind.strip()) not in (JSON, CSV):
        raise HTTPException(415, f"Send the header 'Content-Type: {JSON}', or {CSV}.")
    return MediaType(
        kind, rest.partition("charset=")[2].partition(";")[0].strip('" ') or Files.encoding
    )


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return a request's body, and stop reading as soon as it is known to be too large."""
    pieces, n_bytes = [], 0
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    try:
        async with asyncio.timeout(_MOST_SECONDS):
            async for piece in request.stream():
                _check_size(n_bytes := n_bytes + len(piece), max_bytes)
                pieces.append(piece)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not come within {_MOST_SECONDS} seconds.") from None
    return b"".join(pieces)


def _check_size(n_bytes: int, max_bytes: int) -> None:
    if n_bytes > max_bytes:
        raise HTTPException(413, f"A request may have {max_bytes:,} bytes. Send fewer rows.")


def json_rows(body: bytes) -> list[Any]:
    try:
        rows = json.loads(body, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}") from None
    rows = [rows] if isinstance(rows, dict) else rows
    if not (isinstance(rows, list) and {type(row) for row in rows} in ({dict}, {list}, set())):
        raise HTTPException(400, "The body must be one row, as an object, or a list of rows.")
    return rows


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise HTTPException(400, f"An object has the key {key!r} twice.")
    return found


@contextmanager
def as_file(body: bytes, media: MediaType) -> Iterator[Files]:
    """Yield the body as a private temporary file, so that it is read as any other table is."""
    if is_binary(body):  # Its size would say nothing of the table's.
        raise HTTPException(415, "The body must be text, and not compressed.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("request.csv" if media.kind == CSV else "request.json")
        path.write_bytes(body)
        # A client pairs the answers with its rows by position, so no row may be skipped.
        yield Files(path, encoding=media.charset, skip=False if media.kind == CSV else None)


def json_answer(columns: Columns, warnings: list[str]) -> bytes:
    names, cells = [name for name, _ in columns], (values.tolist() for _, values in columns)
    rows = [dict(zip(names, map(_plain, row), strict=True)) for row in zip(*cells, strict=True)]
    answer = {"predictions": rows, "warnings": warnings}
    return _ENCODER.encode(answer).encode()


def csv_answer(columns: Columns) -> bytes:
    return "".join(csv_chunks([arrow_table(columns)])).encode()


def _plain(cell: Any) -> Any:
    return None if cell == "" or (type(cell) is float and not math.isfinite(cell)) else cell
