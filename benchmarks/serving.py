"""`tightknit serve` beside CatBoost behind the same libraries, over the loopback address.

    python benchmarks/serving.py FOLDER [--seconds N]

FOLDER has the table `adult`. First, one client asks each server for single rows, in turns. Then 50
clients ask ours for N seconds, while its model file is replaced every ten. It needs Linux.
"""

import argparse
import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, print_table

N_CLIENTS, N_ROUNDS, N_REQUESTS = 50, 7, 1000


def serve_catboost(path: str) -> None:
    """Serve with nothing but the prediction: no checks, metrics or reloading."""
    import uvicorn
    from catboost import CatBoostClassifier
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    model = CatBoostClassifier().load_model(path)
    names, labelled = model.feature_names_, set(model.get_cat_feature_indices())

    async def predict(request):
        row = await request.json()
        cells = [row[name] or "" if i in labelled else row[name] for i, name in enumerate(names)]
        return JSONResponse(model.predict_proba(cells, thread_count=1).tolist())

    application = Starlette(routes=[Route("/predict", predict, methods=["POST"])])
    quiet = {"access_log": False, "log_config": None, "proxy_headers": False}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f":{listener.getsockname()[1]}/predict", file=sys.stderr, flush=True)
        uvicorn.Server(uvicorn.Config(application, **quiet)).run([listener])


@contextmanager
def started(*arguments):
    """Yield a server's process and its port."""
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True) as child:
        try:
            ports = (re.search(r":(\d+)/predict", line) for line in child.stderr)
            yield child, int(next(filter(None, ports))[1])
        finally:
            child.terminate()


def as_request(row: dict) -> bytes:
    body = json.dumps(row)
    head = "POST /predict?proba=true HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def client(port: int, requests, statuses: Counter, deadline: float = np.inf) -> list[float]:
    """Send requests one after another on one connection, and return their seconds."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for request in requests:
        if (began := time.perf_counter()) > deadline:
            break
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        seconds.append(time.perf_counter() - began)
        statuses[int(head[9:12])] += 1
    writer.close()
    return seconds


def resident_megabytes(pid: int) -> float:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


async def single_rows(ports: dict[str, int], requests: list[bytes]) -> None:
    seconds, statuses = {name: [] for name in ports}, Counter()
    for turn in range(1 + N_ROUNDS):  # The first warms up.
        for name, port in ports.items():
            found = await client(port, islice(cycle(requests), N_REQUESTS), statuses)
            seconds[name] += found if turn else []
    assert set(statuses) == {200}, statuses
    figures = {name: 1e3 * np.quantile(each, [0.5, 0.99]) for name, each in seconds.items()}
    rows = [[name, *(f"{ms:.3f}" for ms in each)] for name, each in figures.items()]
    print_table(["one row", "median, ms", "99th percentile, ms"], rows)
    print(f"Our median over CatBoost's: {figures['tightknit'][0] / figures['catboost'][0]:.2f}")


async def under_load(pid: int, port: int, requests: list[bytes], n_seconds: int, swap) -> None:
    statuses, deadline, memory = Counter(), time.perf_counter() + n_seconds, []
    clients = [client(port, cycle(requests), statuses, deadline) for _ in range(N_CLIENTS)]
    running = asyncio.gather(*clients)
    for _ in range(n_seconds // 10):
        await asyncio.sleep(5)
        swap()
        await asyncio.sleep(5)
        memory.append(f"{resident_megabytes(pid):.0f}")
    seconds = np.concatenate(await running)
    times = ", ".join(f"{ms:.0f}" for ms in 1e3 * np.quantile(seconds, [0.5, 0.99, 1]))
    print(
        f"{N_CLIENTS} clients: {len(seconds) / n_seconds:,.0f} requests a second, {dict(statuses)}"
    )
    print(f"Median, 99th percentile and longest, in ms: {times}")
    print(f"Resident MB every ten seconds, each after a new model: {', '.join(memory)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--catboost", action="store_true", help=argparse.SUPPRESS)
    if (arguments := parser.parse_args()).catboost:
        serve_catboost(str(arguments.folder))
        return
    from catboost import CatBoostClassifier

    from tightknit import Classifier

    warnings.simplefilter("ignore")
    print(describe_machine(1))
    suite = json.loads((arguments.folder / "suite.json").read_text())
    target = next(table["target"] for table in suite if table["name"] == "adult")
    X, new = (pd.read_csv(arguments.folder / f"adult/{part}.csv.gz") for part in ("train", "test"))
    y, new = X.pop(target), new.drop(columns=target)[:N_REQUESTS]
    requests = list(map(as_request, json.loads(new.to_json(orient="records"))))
    models = cycle([Classifier(random_state=seed).fit(X, y) for seed in range(2)])
    labelled = X.select_dtypes(exclude="number").columns.tolist()
    rival = CatBoostClassifier(cat_features=labelled, verbose=0, allow_writing_files=False)
    with tempfile.TemporaryDirectory() as folder:
        rival.fit(X.fillna(dict.fromkeys(labelled, "")), y).save_model(f"{folder}/catboost")
        next(models).save(path := f"{folder}/model")
        command = "-c", "from tightknit.cli import main; main()", "serve", path, "--port", "0"
        with started(*command) as (ours, port):
            with started(__file__, f"{folder}/catboost", "--catboost") as (_, other_port):
                asyncio.run(single_rows({"tightknit": port, "catboost": other_port}, requests))
            load = ours.pid, port, requests, arguments.seconds
            asyncio.run(under_load(*load, lambda: next(models).save(path)))


if __name__ == "__main__":
    main()
