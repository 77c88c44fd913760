from contextlib import AsyncExitStack

import pytest

from cds_engine import ModelPool
from cds_engine.core.model_spec import ModelSpec, Prices
from tests.fake_servers import FakeServer
from tests.fault_injection.harness import API_KEY, ROUTES, FakeClock, FaultHarness


@pytest.fixture
async def create_harness(monkeypatch):
    """Yield a harness factory. Provider environment variables point litellm at the fake server."""
    async with AsyncExitStack() as stack:

        def create_for_route(route, script, *, context_window=None, pages=None, **spec):
            wire = route.replace("compatible", "openai")
            server = stack.enter_context(
                FakeServer(wire, script, key=API_KEY, context_window=context_window, pages=pages)
            )
            if route == "compatible":
                monkeypatch.setenv("CDS_API_KEY", API_KEY)
                spec |= {"api_base": server.url, "prices": Prices(input=2, output=10, cached_input=0.1)}
            else:
                monkeypatch.setenv(f"{route.upper()}_API_KEY", API_KEY)
                monkeypatch.setenv(f"{route.upper()}_API_BASE", server.url)
            stack.push_async_callback((models := ModelPool()).close)
            return FaultHarness(server, ModelSpec(id=ROUTES[route], **spec), models, FakeClock(monkeypatch))

        yield create_for_route
