"""The server's metrics, for Prometheus."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tightknit.serving.model_file import ModelFile

_BUCKETS = 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10
# For each gauge of a column: its meaning, and its key in the result of `check`.
_OF_COLUMNS = {
    "drift": ("The distance from the training distribution, from 0 to 1.", "drift"),
    "missing_ratio": ("The share of the values that are missing.", "missing"),
    "changed": ("1 if the change is too large to ignore or to be chance.", "findings"),
}


class Metrics(Collector):
    """The counts and times of requests, and the drift of the latest rows."""

    def __init__(self, file: ModelFile) -> None:
        self._file, self.registry = file, CollectorRegistry()
        common: Any = {"namespace": "tightknit", "registry": self.registry}
        self._requests = Counter("requests", "Requests to /predict.", ["status"], **common)
        self._successes = self._requests.labels(200)
        self._rows = Counter("rows", "Rows predicted.", **common)
        self._seconds = Histogram("request_seconds", "Time to answer.", buckets=_BUCKETS, **common)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_success(self, n_rows: int, seconds: float) -> None:
        self._successes.inc()
        self._rows.inc(n_rows)
        self._seconds.observe(seconds)

    def count_error(self, status: int) -> None:
        self._requests.labels(status).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        text = "1 if the model file has changed and cannot be used."
        yield GaugeMetricFamily("tightknit_model_stale", text, self._file.is_stale)
        columns = self._file.service.recent.drift()
        n_rows = next((facts["rows"] for facts in columns.values()), 0)
        yield GaugeMetricFamily("tightknit_drift_rows", "The rows that drift is taken on.", n_rows)
        for name, (text, key) in _OF_COLUMNS.items():
            gauge = GaugeMetricFamily(f"tightknit_{name}", text, labels=["column", "kind"])
            for column, facts in columns.items():
                if (value := facts[key]) is not None:
                    number = bool(value) if key == "findings" else value
                    gauge.add_metric([column, facts["kind"]], number)
            yield gauge
