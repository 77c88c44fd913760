"""Every Python example in the docs runs in isolation, with a fake server replacing the embedded model."""

import re
import textwrap
from pathlib import Path

import pytest

import cds_engine
from cds_engine.models.openai_compatible import CompatibleModel
from cds_tui.cli.serve import serve
from cds_tui.server.request import IGNORED_PARAMETERS, UNSUPPORTED_PARAMETERS
from tests.fake_servers import FakeServer
from tests.scripted import build_direct_script
from tests.server.harness import start_server_process

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
DEFAULT_SERVER_URL = f"http://127.0.0.1:{next(option.default for option in serve.params if option.name == 'port')}/v1"


def iterate_examples():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        text = page.read_text()
        for block in PYTHON_BLOCK.finditer(text):
            line_offset = text.count("\n", 0, block.start(2))
            # The padding makes a traceback's line numbers match the page.
            yield pytest.param(page, "\n" * line_offset + textwrap.dedent(block[2]), id=f"{page.name}:{line_offset}")


@pytest.fixture
def upstream(monkeypatch):
    with FakeServer(script=build_direct_script()) as server:
        spec = cds_engine.ModelSpec(id="openai/test", api_base=server.url)
        monkeypatch.setattr("cds_engine.models.pool._create_model", lambda _: CompatibleModel(spec))
        yield server


@pytest.mark.parametrize(("page", "code"), list(iterate_examples()))
def test_example_runs(page, code, upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    if "OpenAI(" in code:
        assert DEFAULT_SERVER_URL in code
        with start_server_process("--model", "openai/test", "--api-base", upstream.url) as (_, url):
            exec(compile(code.replace(DEFAULT_SERVER_URL, url), page, "exec"), names)
    else:
        exec(compile(code, page, "exec"), names)
    if "async def run(ctx" in code:
        assert "42" in cds_engine.solve("What is 6 * 7?", method=names["run"]).answer
    assert {saved.status for saved in cds_engine.list_sessions()} <= {"solved"}


def find_code_names(text):
    return set(re.findall(r"`(\w+)`", text))


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/python.md").read_text().partition("## Reference")[2]
    listed = find_code_names(" ".join(row.split("|")[1] for row in reference.splitlines() if row.startswith("|")))
    assert listed == set(cds_engine.__all__)


def test_the_server_page_has_every_parameter():
    assert {*IGNORED_PARAMETERS, *UNSUPPORTED_PARAMETERS} <= find_code_names((ROOT / "docs/server.md").read_text())
