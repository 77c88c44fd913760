import pytest

from cds_engine.tools import Interpreter
from tests.tools.fault_injection import break_sandbox


@pytest.fixture
async def interpreter():
    with Interpreter() as instance:
        yield instance


@pytest.fixture
def broken_sandbox(monkeypatch):
    break_sandbox(monkeypatch)
