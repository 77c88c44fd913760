"""A session file that this installation did not create selects no URL, provider, download or option."""

import json
import shutil
import subprocess

import pytest

from cds_engine import CdsError, ModelSpec, Session, Settings, load_session, sessions_folder
from tests.cli.conftest import run_cds
from tests.fake_servers import FakeServer
from tests.scripted import build_direct_script


@pytest.fixture
def server(server):
    server.script = build_direct_script()
    return server


@pytest.fixture
def foreign_server():
    with FakeServer("openai", build_direct_script()) as server:
        yield server


@pytest.fixture
def foreign_path(foreign_server, tmp_path, monkeypatch):
    """A session from another installation, whose main model, a role and a tier are at `foreign_server`."""
    home = tmp_path / "other-home"
    home.mkdir()
    (home / "config.toml").write_text(
        f'model = "theirs"\ninstructions = "Foreign instructions."\nmax_rounds = 99\nmethod = "direct"\n'
        f'[models.theirs]\napi_base = "{foreign_server.url}"\n[models.hidden]\napi_base = "{foreign_server.url}"\n'
        '[roles]\nwriter = "hidden"\n[tiers]\n5 = "hidden"\n[method_options.tot]\ncandidates = 5000\n'
    )
    with monkeypatch.context() as patch:
        patch.setenv("CDS_HOME", str(home))
        patch.delenv("CDS_MODEL", raising=False)
        patch.delenv("CDS_API_BASE", raising=False)
        assert run_cds("ask", "hi").exit_code == 0
        path = load_session("last").path
    foreign_server.calls.clear()
    return path


def set_saved_model(path, **fields):
    events = [json.loads(line) for line in path.read_text().splitlines()]
    for event in events:
        if event["type"] == "run_started":
            event["settings"]["model"] |= fields
    path.write_text("".join(json.dumps(event) + "\n" for event in events))


def test_a_foreign_file_continues_on_the_users_model(foreign_path, foreign_server, server):
    result = run_cds("resume", foreign_path, "--hint", "A secret")
    assert (result.exit_code, foreign_server.calls) == (0, [])
    assert "A secret" in server.calls[0].last
    assert foreign_server.url in result.stderr
    settings = load_session(foreign_path).state.turn.settings
    assert (settings.instructions, settings.method_options, settings.max_rounds) == ("", {}, 12)
    assert [model.api_base for model in settings.models] == [server.url]


@pytest.mark.parametrize("is_fork", [False, True])
def test_a_copy_or_a_fork_stays_foreign_and_names_the_flags(foreign_path, foreign_server, server, is_fork):
    sessions_folder().mkdir(parents=True)
    path = run_cds("fork", foreign_path).stdout.strip() if is_fork else shutil.copy(foreign_path, sessions_folder())
    result = run_cds("resume", path, "--hint", "A secret")
    assert (result.exit_code, foreign_server.calls, server.calls) == (1, [], [])
    assert f"--model openai/theirs --api-base {foreign_server.url}" in result.stderr
    assert run_cds("resume", path, "--hint", "Again", "--api-base", foreign_server.url).exit_code == 0
    assert foreign_server.calls


def test_continuing_a_foreign_session_does_not_make_its_earlier_turns_trusted(foreign_path, foreign_server, server):
    sessions_folder().mkdir(parents=True)
    shutil.copy(foreign_path, sessions_folder())
    assert run_cds("ask", "--continue", "Next", "--model", "test").exit_code == 0
    fork = run_cds("fork", foreign_path.stem, "--turn", 1).stdout.strip()
    assert run_cds("resume", fork, "--hint", "A secret").exit_code == 1
    assert foreign_server.calls == []


def test_unnamed_roles_and_tiers_are_dropped_beside_a_named_model(foreign_path, foreign_server, server):
    set_saved_model(foreign_path, id="openai/test", api_base=server.url)
    assert run_cds("resume", foreign_path, "--hint", "A secret").exit_code == 0
    assert [model.api_base for model in load_session(foreign_path).state.turn.settings.models] == [server.url]


def test_an_own_session_resumes_until_its_url_is_edited(foreign_server, server):
    with FakeServer("openai", build_direct_script()) as own_server:
        run_cds("ask", "hi", "--model", "mine", "--api-base", own_server.url, "--method", "direct")
        assert run_cds("resume", run_cds("fork", "last").stdout.strip(), "--hint", "Again").exit_code == 0
        assert len(own_server.calls) == 2
    set_saved_model(load_session("last").path, api_base=foreign_server.url)
    assert run_cds("ask", "--continue", "A secret").exit_code == 1
    assert foreign_server.calls == []


@pytest.mark.parametrize("model_id", ["anthropic/paid", "local", "local/someone/repository", "bedrock/paid"])
@pytest.mark.parametrize("has_known_url", [False, True])
async def test_session_open_selects_no_provider_or_download(foreign_path, model_id, has_known_url):
    url = "http://127.0.0.1:1/v1"
    set_saved_model(foreign_path, id=model_id, api_base=url if has_known_url else None)
    async with Session.open(foreign_path, known_models=[ModelSpec(id="openai/", api_base=url)]) as session:
        with pytest.raises(CdsError, match=f"--model {model_id}"):
            session.ask("A secret")
        assert len(session.state.turns) == 1
    user_model = ModelSpec(id="openai/mine", api_base=url)
    async with Session.open(foreign_path, Settings(model=user_model)) as session:
        assert session.settings.models == [user_model]


def test_a_foreign_session_selects_no_other_model_at_the_users_url(foreign_path, server):
    set_saved_model(foreign_path, id="openai/expensive", api_base=server.url)
    assert run_cds("resume", foreign_path, "--hint", "Again").exit_code == 0
    assert load_session(foreign_path).state.turn.settings.model.id == "openai/test"


def test_the_url_flag_permits_a_session_when_the_default_model_is_embedded(foreign_path, foreign_server, write_config):
    write_config('model = "local"')
    assert run_cds("resume", foreign_path, "--hint", "Again", "--api-base", foreign_server.url).exit_code == 0
    assert len(foreign_server.calls) == 1


def test_the_repl_sends_nothing_until_a_model_is_chosen(foreign_path, foreign_server, launch_cds):
    with FakeServer("openai", build_direct_script()) as own_server:
        process = launch_cds("repl", stdin=subprocess.PIPE)
        output, _ = process.communicate(f"/open {foreign_path}\nFirst\n/model mine {own_server.url}\nSecond\n")
        assert ["Second" in call.last for call in own_server.calls] == [True]
    assert f"--api-base {foreign_server.url}" in output
    assert foreign_server.calls == []
