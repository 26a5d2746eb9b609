"""The server's HTTP routes."""

import asyncio
import json
import re
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import anyio
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tightknit.runtime.diagnostics import Diagnostic, noting_warnings, without_warnings
from tightknit.serving import bodies
from tightknit.serving.access import Access
from tightknit.serving.metrics import Metrics
from tightknit.serving.model_file import ModelFile, log
from tightknit.serving.openapi import openapi
from tightknit.serving.recent_rows import Batch
from tightknit.serving.service import Query, Service

_SECONDS_BETWEEN_LOOKS = 1.0  # at the model file
_SMALL_BODY = 8192  # is answered at once, since handing it to a thread would take longer
_N_WORKERS = 2
_TEMPORARY_NAME = re.compile(r"[^\s'\"]*request\.(csv|json)")
_NO_SETTINGS = " A request cannot give settings: change its rows, or train the model with them."


class _Answer(NamedTuple):
    response: Response
    n_rows: int
    batch: Batch | None  # the rows whose drift is watched


class Server:
    """The handlers of the routes, and what they share."""

    def __init__(self, file: ModelFile, access: Access, max_bytes: int) -> None:
        self._file, self._access, self._max_bytes = file, access, max_bytes
        self._metrics, self._workers = Metrics(file), anyio.CapacityLimiter(_N_WORKERS)

    def application(self) -> Starlette:
        routes = [
            Route("/predict", self._predict, methods=["POST"]),
            Route("/health", self._health),
            Route("/metrics", self._metrics_page),
            Route("/openapi.json", self._schema),
        ]
        handlers: Any = {HTTPException: _refusal}
        return Starlette(routes=routes, exception_handlers=handlers, lifespan=self._watching)

    async def _predict(self, request: Request) -> Response:
        began, service = time.perf_counter(), self._file.service
        try:
            self._access.check(request)
            media, query = bodies.media_type(request), _query(service, request)
            body = await bodies.read_body(request, self._max_bytes)
            wants_csv = request.headers.get("accept", "").startswith(bodies.CSV)
            work = partial(_answer, service, query, body, media, wants_csv)
            if query.is_quick and media.kind == bodies.JSON and len(body) <= _SMALL_BODY:
                answer = work()
            else:
                answer = await anyio.to_thread.run_sync(work, limiter=self._workers)
        except HTTPException as error:
            self._metrics.count_error(error.status_code)
            raise
        except Exception as error:
            # The message may quote a cell, so the log has only the error's type and place.
            places = "".join(traceback.format_tb(error.__traceback__))
            log.error("A request failed with %s:\n%s", type(error).__name__, places)
            self._metrics.count_error(500)
            raise HTTPException(500, "The server failed. Its log says where.") from None
        # The client need not wait for the records.
        facts = service, answer, len(body), time.perf_counter() - began
        asyncio.get_running_loop().call_soon(self._record, *facts)
        return answer.response

    def _record(self, service: Service, answer: _Answer, n_bytes: int, seconds: float) -> None:
        self._metrics.count_success(answer.n_rows, seconds)
        if answer.batch is not None:
            service.recent.add(answer.batch, n_bytes)

    async def _health(self, request: Request) -> Response:
        record = self._file.service.model.record
        facts = {"status": "ok", "trained_at": record and record.time}
        return _json(
            facts | {"loaded_at": self._file.service.loaded_at, "stale": self._file.is_stale}
        )

    def _metrics_page(self, request: Request) -> Response:
        self._access.check(request)
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def _schema(self, request: Request) -> Response:
        self._access.check(request)
        return _json(openapi(self._file.service, self._access.has_token))

    @asynccontextmanager
    async def _watching(self, application: Starlette) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                await anyio.to_thread.run_sync(self._file.refresh)

        task = asyncio.create_task(watch())
        yield
        task.cancel()


def _query(service: Service, request: Request) -> Query:
    try:
        return service.query(request.scope["query_string"].decode("latin-1"))
    except ValueError as error:
        raise HTTPException(400, str(error)) from None


def _answer(
    service: Service, query: Query, body: bytes, media: bodies.MediaType, wants_csv: bool
) -> _Answer:
    """Return the answer. Warnings quote cells, so they go to the client and never to a log."""
    is_listed = media.kind == bodies.JSON and not service.takes_history
    given: Any = nullcontext(bodies.json_rows(body)) if is_listed else bodies.as_file(body, media)
    try:
        with without_warnings(), noting_warnings() as noted, given as rows:
            if service.takes_history:
                columns, batch = service.forecast(rows), None
            else:
                columns = query.predict((batch := service.read(rows, query.most_rows)).table)
            text = bodies.csv_answer(columns) if wants_csv else None
    except (ValueError, TypeError, FloatingPointError) as error:
        raise HTTPException(422, _worded(error)) from None
    warnings, n_rows = list(map(_worded, noted)), len(columns[0][1])
    if text is None:
        response = Response(bodies.json_answer(columns, warnings), media_type=bodies.JSON)
        return _Answer(response, n_rows, batch)
    headers = {"Tightknit-Warnings": json.dumps([each[:1000] for each in warnings[:3]])}
    response = Response(text, headers=headers if warnings else None, media_type=bodies.CSV)
    return _Answer(response, n_rows, batch)


def _worded(error: Exception) -> str:
    text = _TEMPORARY_NAME.sub("The body", str(error))
    return text + _NO_SETTINGS * (isinstance(error, Diagnostic) and error.names_options)


def _json(facts: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(facts), status, headers, bodies.JSON)


async def _refusal(request: Request, error: HTTPException) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)
