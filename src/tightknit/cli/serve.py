"""The `serve` command, which answers requests for predictions over HTTP."""

import gc
import logging
import os
import socket
from typing import Any

from tightknit.cli.flags import SETTINGS, ModelPath, flag, with_flags
from tightknit.cli.terminal import tell
from tightknit.runtime.checks import require

_TOKEN = "TIGHTKNIT_TOKEN"  # Other users could read a flag in the list of processes.


@with_flags({name: SETTINGS[name] for name in ("n_jobs", "text_model")})
def serve(
    model: ModelPath,
    host: str | None = flag("ADDRESS", f"Listen here [127.0.0.1]. Any other needs ${_TOKEN}."),
    port: int | None = flag("N", "Listen on this port [8000].", min=0, max=65535),
    max_bytes: int | None = flag("N", "Refuse a larger request [10000000]."),
    **flags: Any,
) -> None:
    """Serve a model's predictions over HTTP, and reload the file when it is replaced."""
    require("serve")
    import uvicorn

    from tightknit.serving import asgi_app
    from tightknit.serving.access import is_loopback

    host, token = host or "127.0.0.1", os.environ.get(_TOKEN) or None
    if not (token or is_loopback(host)):
        raise ValueError(f"To listen on {host}, set the environment variable {_TOKEN} to a secret.")
    flags |= {} if max_bytes is None else {"max_bytes": max_bytes}
    application = asgi_app(model, token=token, **flags)
    # Collect garbage as usual, unlike a short command, but never search the libraries for it.
    gc.freeze()
    gc.set_threshold(2000)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tightknit.serve").setLevel(logging.INFO)
    # An access log would hold whatever a client put in a URL.
    quiet: Any = {"access_log": False, "log_config": None, "proxy_headers": False, "ws": "none"}
    server = uvicorn.Server(uvicorn.Config(application, timeout_graceful_shutdown=30, **quiet))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = host, 8000 if port is None else port
    with socket.create_server(address, family=family, backlog=2048) as listener:
        # Otherwise an answer's body waits 40 ms for its header to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = f"[{host}]" if ":" in host else host
        tell(f"Serving {model} at http://{shown}:{listener.getsockname()[1]}/predict")
        server.run([listener])
