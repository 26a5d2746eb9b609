"""The OpenAPI description of a server, which is made from its model's columns."""

from typing import Any

from tightknit.runtime.version import __version__
from tightknit.serving.bodies import CSV, JSON
from tightknit.serving.options import OPTIONS
from tightknit.serving.service import Service

Schema = dict[str, Any]

_TYPES = {"number": "number", "boolean": "boolean"}  # Any other kind of column is a string.
_OUTPUT_TYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}
_MOST_EXAMPLES = 10
_ERRORS = {
    400: "The body or an option is malformed.",
    401: "The token is missing or wrong.",
    413: "The request is too large.",
    415: "The body is neither JSON nor CSV.",
    422: "A column is absent, or a cell cannot be read.",
}
_TEXT = {"type": "string"}


def openapi(service: Service, has_token: bool) -> Schema:
    row = {"$ref": "#/components/schemas/Row"}
    rows = {"oneOf": [row, {"type": "array", "items": row}]}
    predictions = {"type": "array", "items": _prediction(service)}
    answer = _object({"predictions": predictions, "warnings": {"type": "array", "items": _TEXT}})
    errors = {
        str(status): {"description": text, "content": {JSON: {"schema": _object({"error": _TEXT})}}}
        for status, text in _ERRORS.items()
    }
    predict = {
        "summary": "Predict for rows.",
        "parameters": list(map(_parameter, service.options)),
        "requestBody": {"required": True, "content": _json_or_csv(rows)},
        "responses": {"200": {"description": "Predictions.", "content": _json_or_csv(answer)}}
        | errors,
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": f"A model for {service.model.task.name}", "version": __version__},
        "paths": {
            "/predict": {"post": predict},
            "/health": {"get": _page("Whether the server is up.") | {"security": []}},
            "/metrics": {"get": _page("Metrics in Prometheus's format.")},
        },
        "components": {
            "schemas": {"Row": _row(service)},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] * has_token,
    }


def _row(service: Service) -> Schema:
    model, columns = service.model, {}
    for i, (name, kind) in enumerate(model.encoder.schema.by_name().items()):
        column: Schema = {"type": [_TYPES.get(kind, "string"), "null"], "description": kind}
        if kind == "category" and (known := model.encoder.vocabularies.get(i)):
            column["examples"] = list(filter(None, known.labels))[:_MOST_EXAMPLES]
        columns[name] = column
    return _object(columns, [name for name in columns if name not in model.reader.with_gaps])


def _prediction(service: Service) -> Schema:
    columns: Schema = {}
    for option, outputs in service.outputs.items():
        for name, values in outputs:
            column: Schema = {"type": [_OUTPUT_TYPES.get(values.dtype.kind, "string"), "null"]}
            note = {"description": f"With {option}={OPTIONS[option].example}."} if option else {}
            columns.setdefault(name, column | note)
    return _object(columns, [name for name, _ in service.outputs.get("", ())])


def _parameter(name: str) -> Schema:
    option = OPTIONS[name]
    return {
        "name": name,
        "in": "query",
        "description": option.help,
        "schema": {"type": option.type},
    }


def _object(properties: Schema, required: list[str] | None = None) -> Schema:
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def _json_or_csv(schema: Schema) -> Schema:
    return {JSON: {"schema": schema}, CSV: {"schema": _TEXT}}


def _page(text: str) -> Schema:
    return {"summary": text, "responses": {"200": {"description": text}}}
