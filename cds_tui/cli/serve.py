"""`cds serve`: an OpenAI-compatible endpoint."""

lazy import asyncio
lazy from importlib.util import find_spec

import click

from cds_tui.cli.errors import print_notice
from cds_tui.cli.options import Flags, add_run_options
lazy from cds_engine import CdsError
lazy from cds_tui.config import load_config
lazy from cds_tui.server import lifecycle


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8237, metavar="N", help="0 picks a free port (8237).")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs CDS_SERVE_TOKEN.")
@click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="An allowed CORS origin. May be repeated.")
@click.option("--max-runs", type=click.IntRange(1), default=256, metavar="N", help="Maximum concurrent runs (256).")
@add_run_options
def serve(port: int, host: str, allow_origin: tuple[str, ...], max_runs: int, flags: Flags) -> None:
    """Serve the methods to OpenAI clients.

    A request's model name picks the method. If CDS_SERVE_TOKEN is set, clients must send it as their API key.
    """
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise CdsError("The server needs the `serve` extra; in a clone of cds, run: pip install '.[serve]'")
    if "method" in flags:
        print_notice("--method has no effect here: each request's model name picks its method.")
    asyncio.run(lifecycle.run_server(load_config(flags).settings, host, port, allow_origin, max_runs, print_notice))
