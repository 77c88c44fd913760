"""The server's lifecycle: bind the port, load the models, serve, and save every session at shutdown."""

import ipaddress
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit
lazy import resource

import uvicorn

from cds_engine import CdsError, Loading, ModelPool, ModelSpec, Settings, key_in, provider_of
from cds_tui.server.access import TOKEN_VARIABLE, AccessPolicy
from cds_tui.server.app import CompletionsEndpoint, Limits, create_app
from cds_tui.views.formatting import format_model

FILES_PER_RUN = 16
"""File descriptors for the client socket, the session file and each concurrent model call."""
RESERVED_FILE_COUNT = 256
BACKLOG = 2048
SHUTDOWN_TIMEOUT = 5


class Server(uvicorn.Server):
    """Stops active runs at shutdown; uvicorn would wait for them."""

    def __init__(
        self, settings: Settings, models: ModelPool, access: AccessPolicy, limits: Limits, log: Callable[[str], None]
    ) -> None:
        self._models = models
        self._completions = CompletionsEndpoint(settings, models, limits, log)
        config = uvicorn.Config(
            create_app(self._completions, access),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._completions.stop()
        await super().shutdown(sockets)
        # Close here: uvicorn re-raises the signal after shutdown, and SIGTERM then ends the process.
        await self._models.close()


async def run_server(
    settings: Settings, host: str, port: int, origins: Sequence[str], max_runs: int, log: Callable[[str], None]
) -> None:
    token, allowed_origins = _read_token(settings), tuple(map(_normalize_origin, origins))
    with create_listener(host, port, allow_remote=bool(token)) as listener:
        address, port = listener.getsockname()[:2]
        access = AccessPolicy(token, allowed_origins, allows_any_host=not ipaddress.ip_address(address).is_loopback)
        _raise_open_file_limit(RESERVED_FILE_COUNT + FILES_PER_RUN * max_runs)
        async with ModelPool() as models:
            for spec in settings.models:
                await models.get(spec).prepare(_create_loading_logger(log))
            server = Server(settings, models, access, Limits(max_runs), log)
            url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1"
            log(f"Serving {format_model(settings.model)} on {url}")
            await server.serve([listener])


def create_listener(host: str, port: int, *, allow_remote: bool = False) -> socket.socket:
    """Return a listening socket. `host` must be a loopback address unless `allow_remote` is set."""
    try:
        address_infos = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # IPv4 first: a client that is given `localhost` tries both, and one given 127.0.0.1 only that.
        family, *_, address = min(address_infos, key=lambda option: option[0])
        if not (allow_remote or ipaddress.ip_address(address[0]).is_loopback):
            raise CdsError(f"{host} can be reached from other machines, so set {TOKEN_VARIABLE} to a secret first.")
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except socket.gaierror, UnicodeError:
        raise CdsError(f"Cannot listen on '{host}': there is no such address.") from None
    except OSError as error:
        raise CdsError(f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}.") from None
    # Connections inherit this. Without it a short write can wait 40 ms for the last to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _read_token(settings: Settings) -> str:
    token = key_in(TOKEN_VARIABLE)
    if not (token.isascii() and token.isprintable()):
        raise CdsError(f"{TOKEN_VARIABLE} may contain only printable ASCII, as clients send it in a header.")
    for name in filter(None, (name for spec in settings.models for name in _list_key_variables(spec))):
        if token and key_in(name) == token:
            raise CdsError(f"{TOKEN_VARIABLE} must differ from {name}, or clients would have the model's API key.")
    return token


def _list_key_variables(spec: ModelSpec) -> list[str | None]:
    if spec.api_base:
        return [spec.key_variable]
    provider = provider_of(spec.id)
    return [*provider.key_variables] if provider else [f"{spec.id.partition('/')[0].upper()}_API_KEY"]


def _normalize_origin(text: str) -> str:
    """Return `text` in the form of a browser's Origin header."""
    with suppress(ValueError):
        parts = urlsplit(text.lower())
        if parts.scheme and parts.hostname and "*" not in text and parts.path in ("", "/"):
            default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
            return f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}"
    raise CdsError(f"'{text}' is not an origin such as http://localhost:3000.")


def _raise_open_file_limit(file_count: int) -> None:
    """Raise the soft RLIMIT_NOFILE to `file_count`. The default can be 256, and each run needs at least 3."""
    with suppress(ImportError, ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < file_count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(file_count, hard) if hard >= 0 else file_count, hard))


def _create_loading_logger(log: Callable[[str], None]) -> Callable[[Loading], None]:
    """Return a callback that logs each loading step once, and download progress every 10%."""
    logged_steps: set[object] = set()

    def log_loading(loading: Loading) -> None:
        step = loading.text if loading.fraction is None else int(loading.fraction * 10)
        if step not in logged_steps:
            logged_steps.add(step)
            log(loading.text if loading.fraction is None else f"{loading.text} {loading.fraction:.0%}")

    return log_loading
