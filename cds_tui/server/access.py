"""Access control by the Host, Origin and Authorization headers."""

import ipaddress
import secrets
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from cds_tui.server.errors import ApiError

TOKEN_VARIABLE = "CDS_SERVE_TOKEN"


@dataclass(frozen=True)
class AccessPolicy:
    token: str = field(default="", repr=False)
    origins: tuple[str, ...] = ()
    """The allowed CORS origins."""
    allows_any_host: bool = False
    """Skips the Host check. A non-loopback server cannot know its host names, and requires `token` instead."""

    def check_headers(self, headers: Headers) -> ApiError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # After DNS rebinding a request is same-origin, but its Host header still has the foreign name.
        if not (self.allows_any_host or _is_loopback_host(host)):
            return ApiError(403, "foreign_host", "The Host header must name localhost or a loopback address.")
        if origin not in (None, f"http://{host}", *self.origins):
            return ApiError(403, "foreign_origin", "This Origin is not allowed; see `cds serve --allow-origin`.")
        scheme, _, credential = headers.get("authorization", "").partition(" ")
        is_token_valid = secrets.compare_digest(credential.strip().encode("latin-1"), self.token.encode())
        if self.token and not (is_token_valid and scheme.lower() == "bearer"):
            return ApiError(401, "invalid_api_key", f"The API key must be the server's {TOKEN_VARIABLE}.")
        return None


class AccessMiddleware:
    """Middleware that rejects a request before its body is read."""

    def __init__(self, app: ASGIApp, access: AccessPolicy) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._access.check_headers(Headers(scope=scope))
        await (error.to_response() if error else self._app)(scope, receive, send)


def _is_loopback_host(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return "@" not in host and (name == "localhost" or ipaddress.ip_address(name).is_loopback)
    except ValueError:
        return False
