"""Who may use the server: anyone with its token or, if it has none, this machine alone."""

import ipaddress
import secrets
from functools import lru_cache

from starlette.exceptions import HTTPException
from starlette.requests import Request

_LEAST_LETTERS = 16


class Access:
    """The check of each request's right to an answer."""

    def __init__(self, token: str | None) -> None:
        if token is not None and not (len(token) >= _LEAST_LETTERS and token.isascii()):
            raise ValueError(f"The token must have at least {_LEAST_LETTERS} ASCII characters.")
        self.has_token, self._token = token is not None, (token or "").encode()

    def check(self, request: Request) -> None:
        """Raise an `HTTPException` unless the request may be answered."""
        if self.has_token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if not (
                scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), self._token)
            ):
                message = (
                    "Send the header 'Authorization: Bearer <token>', with the server's token."
                )
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
            return
        # A web page can reach this machine's ports through a name of its own, so the name counts.
        host = request.headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not (is_loopback(name) and is_loopback(request.client.host if request.client else "")):
            raise HTTPException(403, "A server with no token answers only on localhost.")


@lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
