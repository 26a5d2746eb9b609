"""`tightknit serve`, as a real process on the loopback address."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest

from tightknit import Regressor

COMMAND = [sys.executable, "-c", "from tightknit.cli import main; main()"]


def model_of(slope):
    table = pd.DataFrame({"x": np.linspace(0, 1, 50)})
    return Regressor(hidden=(), n_members=1, random_state=0).fit(table, slope * table.x.to_numpy())


def ask(port, path, row=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    body, headers = row and json.dumps(row), {"Content-Type": "application/json"}
    connection.request("POST" if row else "GET", path, body, headers)
    response = connection.getresponse()
    status, answer = response.status, json.loads(response.read())
    connection.close()
    assert status == 200, answer
    return answer


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_new_model_takes_over_with_no_request_lost_and_a_damaged_one_does_not(tmp_path):
    model_of(10).save(path := tmp_path / "model")
    with subprocess.Popen(
        [*COMMAND, "serve", path, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            port = next(
                int(m[1]) for line in server.stderr if (m := re.search(r":(\d+)/predict", line))
            )
            seen, is_over = [], False

            def keep_asking():
                while not is_over:
                    seen.append(
                        round(ask(port, "/predict", {"x": 0.5012345})["predictions"][0]["y"])
                    )

            with ThreadPoolExecutor() as pool:
                clients = [pool.submit(keep_asking) for _ in range(3)]
                try:
                    wait_for(lambda: seen)
                    path.write_bytes(path.read_bytes()[:-20])
                    wait_for(lambda: ask(port, "/health")["stale"])
                    assert set(seen) == {5}
                    model_of(20).save(path)
                    wait_for(lambda: seen[-1] == 10)
                finally:
                    is_over = True
            assert [client.exception() for client in clients] == [None] * 3
            assert set(seen) == {5, 10} and not ask(port, "/health")["stale"]
        finally:
            server.terminate()
        log = server.stderr.read()
    assert "Still serving the earlier model" in log and "5012345" not in log


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_another_address_needs_a_token(run, monkeypatch, host):
    monkeypatch.delenv("TIGHTKNIT_TOKEN", raising=False)
    assert "TIGHTKNIT_TOKEN" in run("serve", "model", "--host", host, status=2).err
