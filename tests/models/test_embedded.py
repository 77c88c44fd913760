import asyncio
import json
import os
import platform
import signal
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import ModelPool, Session, Settings, events
from cds_engine.core.messages import Message
from cds_engine.core.model_spec import ModelSpec
from cds_engine.models.base import ModelError, Request
from cds_engine.models.embedded import catalog, process, requirements, server
from cds_engine.models.embedded.catalog import DefaultModel, default_model
from cds_engine.models.embedded.convert import convert_checkpoint
from cds_engine.models.embedded.download import download_model
from cds_engine.models.embedded.model import EmbeddedModel
from tests.fault_injection.harness import FakeClock
from tests.models.fake_hub import FakeHub, build_tiny_checkpoint
from tests.real_model import real_model_id  # noqa: F401
from tests.scripted import drain_event_loop, wait_until

QWEN, SMOL = catalog.DEFAULT, catalog.FALLBACK
MIB = 2**20


@pytest.fixture(scope="module")
def tiny_gguf(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    for name, data in build_tiny_checkpoint().items():
        (directory / name).write_bytes(data)
    convert_checkpoint(directory, directory / "Tiny-Q8_0.gguf", "Q8_0", lambda fraction: None)
    return directory / "Tiny-Q8_0.gguf"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with FakeHub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.release.set()
        server.shutdown()


@pytest.fixture
def child_processes(monkeypatch):
    started = []

    class Recorded(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    return started


@pytest.fixture
async def start_model():
    async with AsyncExitStack() as stack:

        async def create_model(model_id="local", report=lambda loading: None, **options):
            model = EmbeddedModel(ModelSpec(id=model_id, threads=1, **options))
            stack.push_async_callback(model.close)
            await model.prepare(report)
            return model

        yield create_model


async def generate_reply(model, *texts, max_tokens=4, temperature=0, **options):
    roles = ["system"] * (1 - len(texts) % 2) + ["user", "assistant"] * len(texts)
    request = Request(
        [Message(role, text) for role, text in zip(roles, texts, strict=False)], max_tokens, temperature, **options
    )
    *pieces, end = [piece async for piece in model.stream(request)]
    return "".join(piece.text for piece in pieces), end.usage


def list_file_names(home):
    return sorted(path.name for path in home.rglob("*") if path.is_file() and path.suffix != ".lock")


async def test_the_default_is_downloaded_once(start_model, hub, tiny_gguf, capfd):
    hub.repos[QWEN.repo] = {QWEN.file: tiny_gguf.read_bytes()}
    assert default_model() == DefaultModel("Qwen3-4B-Instruct-2507", "2.5 GB")
    reports = []
    await start_model(report=reports.append)
    assert [report.fraction for report in reports if report.text.startswith("Downloading")] == [0, 1]
    assert default_model() == DefaultModel("Qwen3-4B-Instruct-2507", None)
    assert all(path.startswith(f"/{QWEN.repo}/resolve/") for _, path, _ in hub.requests)
    hub.requests.clear()
    model = await start_model()
    text, usage = await generate_reply(model, "Hi")
    assert (text, usage.cost, model.context_window, model.capabilities.examples) == ("aaaa", 0, 16_384, True)
    assert hub.requests == []
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("status", [403, 404])
async def test_refused_default_model_falls_back_persistently(start_model, hub, home, status):
    hub.repos = {QWEN.repo: status, SMOL.repo: build_tiny_checkpoint("smollm3")}
    reports = []
    model = await start_model(report=reports.append)
    [notice] = [report.text for report in reports if report.notice]
    assert "Qwen3-4B" in notice and model.name == "SmolLM3-3B" and model.name in notice
    assert list_file_names(home) == ["SmolLM3-3B-Q4_0.gguf", "default-refused"]
    hub.requests.clear()
    assert (await start_model()).name == default_model().name == model.name
    assert hub.requests == []


@pytest.mark.parametrize(
    ("model_id", "repos"),
    [
        ("local", {QWEN.repo: 500, SMOL.repo: build_tiny_checkpoint()}),
        (f"local/{QWEN.repo}:{QWEN.file}", {QWEN.repo: 403, SMOL.repo: build_tiny_checkpoint()}),
        ("local", {QWEN.repo: 403, SMOL.repo: 403}),
    ],
)
async def test_other_failures_do_not_change_the_default(start_model, hub, model_id, repos):
    hub.repos = repos
    with pytest.raises(ModelError, match=f"returned HTTP {repos[QWEN.repo]}"):
        await start_model(model_id)
    assert default_model().name == "Qwen3-4B-Instruct-2507"


async def test_a_cancelled_download_stops_and_resumes(start_model, hub, tiny_gguf, home, child_processes):
    hub.repos["me/big"] = {"big.gguf": tiny_gguf.read_bytes() + bytes(25 * MIB)}
    hub.stall_after = 12 * MIB
    download_started = asyncio.Event()
    first = asyncio.create_task(
        start_model("local/me/big:big.gguf", lambda loading: loading.fraction and download_started.set())
    )
    await download_started.wait()
    first.cancel()
    with pytest.raises(asyncio.CancelledError):
        await first
    assert child_processes[0].returncode is not None
    [partial] = home.rglob("*.partial")
    partial_size, hub.stall_after = partial.stat().st_size, None
    model = await start_model("local/me/big:big.gguf")
    assert partial_size > 0 and hub.requests[-1][2]["Range"] == f"bytes={partial_size}-"
    assert (await generate_reply(model, "Hi"))[0] == "aaaa"
    assert list_file_names(home) == ["big.gguf"]


async def test_corrupt_download_is_deleted(start_model, hub, tiny_gguf, home):
    hub.repos["me/tiny"], hub.corrupts_downloads = {"tiny.gguf": tiny_gguf.read_bytes()}, True
    with pytest.raises(ModelError, match="corrupt"):
        await start_model("local/me/tiny")
    assert list_file_names(home) == []


async def test_two_processes_share_one_download(start_model, hub):
    hub.repos[SMOL.repo], hub.stall_after = build_tiny_checkpoint(), 1

    def release_when_waiting(loading):
        if loading.text.startswith("Waiting"):
            hub.release.set()

    await asyncio.gather(
        start_model(f"local/{SMOL.repo}", release_when_waiting),
        start_model(f"local/{SMOL.repo.lower()}", release_when_waiting),
    )
    assert sum(method == "GET" and path.endswith(".safetensors") for method, path, _ in hub.requests) == 1


async def test_repository_resolves_to_same_file_offline(start_model, hub, tiny_gguf):
    hub.repos["me/Tiny-GGUF"] = {"tiny-q8_0.gguf": b"", "sub/tiny-q4_k_m.gguf": tiny_gguf.read_bytes()}
    await start_model("local/me/Tiny-GGUF")
    hub.requests.clear()
    model = await start_model("local/me/Tiny-GGUF", context_window=512, examples=False)
    assert (model.name, model.context_window, model.capabilities.examples, hub.requests) == ("Tiny", 512, False, [])


@pytest.mark.parametrize(
    ("file_selector", "files", "expected"),
    [
        (None, ["README.md", "a.F16.gguf", "mmproj-Q4_K_M.gguf"], "a.F16.gguf"),
        (
            None,
            ["a-Q4_K_M-00001-of-00002.gguf", "a-Q4_K_M-00002-of-00002.gguf", "a-Q8_0.gguf"],
            "a-Q4_K_M-00001-of-00002.gguf",
        ),
        ("f16", ["a-BF16.gguf", "a-F16.gguf", "a-Q4_K_M.gguf"], "a-F16.gguf"),
    ],
)
def test_selects_gguf_file(file_selector, files, expected):
    assert catalog.HubModel("me/a", file_selector).select_file(files) == expected


def test_file_selection_error_lists_candidates():
    with pytest.raises(ModelError, match=r"local/me/a:FILE, from a-Q2_K\.gguf, a-Q8_0\.gguf"):
        catalog.HubModel("me/a").select_file(["a-Q8_0.gguf", "a-Q2_K.gguf"])
    with pytest.raises(ModelError, match="has no GGUF"):
        catalog.HubModel("me/a").select_file(["model.safetensors"])


def test_a_path_may_be_absolute_or_relative(tiny_gguf, monkeypatch):
    monkeypatch.chdir(tiny_gguf.parent.parent)
    ids = [f"local/{tiny_gguf}", f"local{tiny_gguf}", f"local/{tiny_gguf.parent.name}/{tiny_gguf.name}"]
    assert [catalog.source_of(model_id) for model_id in ids] == [tiny_gguf] * 3


@given(st.lists(st.sampled_from(["a", "a/b:", "/", "..", ":", "~", ".gguf", "\0", "-00001-of-00002"])).map("".join))
def test_no_model_id_resolves_outside_models_directory(rest):
    try:
        source = catalog.source_of(f"local/{rest}")
    except ModelError:
        return
    assert isinstance(source, Path) or Path(os.path.normpath(source.directory / (source.file or ""))).is_relative_to(
        source.directory
    )


@pytest.mark.parametrize(
    ("size", "cause"), [(None, "File not found"), (2, "not a GGUF"), (-5000, "corrupted or incomplete")]
)
async def test_startup_error_reports_cause(start_model, tiny_gguf, tmp_path, size, cause):
    if size:
        (tmp_path / "bad.gguf").write_bytes(tiny_gguf.read_bytes()[:size])
    with pytest.raises(ModelError, match=cause) as exc_info:
        await start_model(f"local/{tmp_path}/bad.gguf")
    assert exc_info.value.kind == "lasting"


async def test_killed_process_is_restarted_once(start_model, tiny_gguf, child_processes):
    model = await start_model(f"local/{tiny_gguf}")
    async with aclosing(model.stream(Request([Message("user", "Hi")], 16_000))) as pieces:
        await anext(pieces)
        child_processes[0].kill()
        with pytest.raises(ModelError, match="stopped") as exc_info:
            [piece async for piece in pieces]
    assert exc_info.value.kind == "passing"
    await asyncio.gather(*(model.prepare(print) for _ in range(3)))
    assert (await generate_reply(model, "Hi"))[0] == "aaaa"
    await model.close()
    assert [child.returncode is not None for child in child_processes] == [True, True]


async def test_run_recovers_after_child_process_is_killed(tiny_gguf, child_processes):
    spec = ModelSpec(id=f"local/{tiny_gguf}", threads=1, max_output=400)
    async with Session(Settings(model=spec, method="direct", retry_delay=0)) as session:
        retries = []
        async for event in (run := session.ask("Hi")):
            if isinstance(event, events.Streamed) and child_processes[0].returncode is None:
                child_processes[0].kill()
                child_processes[0].wait()
            elif isinstance(event, events.Retrying):
                retries.append(event.error)
    assert ["terminated by signal 9" in error for error in retries] == [True]
    assert ((await run).answer, len(child_processes)) == ("a" * 400, 2)


async def test_prefix_cache_is_warmed_and_restored_after_restart(tiny_gguf, home):
    async def run_first_call(*, warmed, instructions=""):
        spec = ModelSpec(id=f"local/{tiny_gguf}", threads=1, max_output=2)
        async with Session(Settings(model=spec, max_rounds=1, instructions=instructions), save=False) as session:
            if warmed:
                await session.warm_cache()
                assert list_file_names(home)
            session.ask("Hi")
            await wait_until(session, lambda turn: turn.usage.calls)
            usage = session.state.turn.usage
        assert usage.fresh_input < usage.cached_input / 10
        cache_path = max((home / "models" / "prefix").iterdir(), key=lambda file: file.stat().st_mtime_ns)
        return cache_path, cache_path.stat().st_ino

    cache_path, inode = await run_first_call(warmed=True)
    assert await run_first_call(warmed=False) == (cache_path, inode)
    cache_path.write_bytes(b"damaged")
    assert (await run_first_call(warmed=False))[0].stat().st_size > 1000
    assert (await run_first_call(warmed=False, instructions="Be brief."))[0] != cache_path


async def test_warming_preserves_conversation_cache_and_keeps_three_prefix_files(start_model, tiny_gguf, home):
    model = await start_model(f"local/{tiny_gguf}")
    conversation = ["Be brief. " * 100, "A question"]
    conversation += [(await generate_reply(model, *conversation))[0], "Another"]
    for name in "ABCD":
        await model.warm([Message("system", f"{name} is next. " * 50)])
    assert (await generate_reply(model, *conversation))[1].cached_input > 1000
    assert (await generate_reply(model, "B is next. " * 50, "Hi"))[1].cached_input > 500
    assert len(list((home / "models" / "prefix").iterdir())) == 3


async def test_warming_downloads_nothing(hub):
    async with Session() as session:
        await session.warm_cache()
    assert hub.requests == []


async def test_waiting_for_slot_does_not_time_out_or_incur_usage(tiny_gguf, monkeypatch):
    clock, spec = FakeClock(monkeypatch), ModelSpec(id=f"local/{tiny_gguf}", threads=1, max_output=4)
    settings = Settings(model=spec, method="direct", retries=0)
    async with ModelPool() as models, Session(settings, models=models) as waiting_session:
        async with models.get(spec).slot(), Session(settings, models=models) as cancelled_session:
            for session in (waiting_session, cancelled_session):
                session.ask("Hi")
                await wait_until(session, lambda turn: turn.in_flight)
            clock.advance_time(settings.timeout + 1)
            await drain_event_loop()
        assert (await waiting_session.run).answer == "a" * 12
    assert (cancelled_session.state.turn.outcome.status, cancelled_session.state.turn.usage.calls) == ("stopped", 0)


async def test_server_binds_loopback_and_requires_api_key(tiny_gguf, child_processes):
    child = process.ServerProcess(
        {"id": f"local/{tiny_gguf}", "key": "the-secret", "context_window": 256, "threads": 1}
    )
    try:
        address = (await child.wait_until_ready(print))["address"]
        async with httpx.AsyncClient(trust_env=False) as client:
            response = await client.post(f"{address}/v1/chat/completions", json={"messages": []})
    finally:
        await child.stop()
    assert address.startswith("http://127.0.0.1:") and response.status_code == 401
    assert "the-secret" not in str(child_processes[0].args)


PARENT_PROGRAM = """
import asyncio, functools, signal, subprocess, sys
from cds_engine.core.messages import Message
from cds_engine.models.base import Request
from cds_engine.models.embedded.download import download_model
from cds_engine.models.embedded.model import EmbeddedModel
from cds_engine.core.model_spec import ModelSpec

async def main():
    subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[int(sys.argv[2])])
    model = EmbeddedModel(ModelSpec(id=sys.argv[1], threads=1))
    await model.prepare(lambda loading: None)
    signal.signal(signal.SIGINT, lambda *_: None)
    print("ready", flush=True)
    input()
    print([piece async for piece in model.stream(Request([Message("user", "Hi")], 1))][0].text, flush=True)
    input()

asyncio.run(main())
"""


def test_child_process_survives_sigint_and_exits_with_parent(tiny_gguf):
    # Parent and child both inherit the write end, so EOF means that both have exited.
    reader, writer = os.pipe()
    command = [sys.executable, "-c", PARENT_PROGRAM, f"local/{tiny_gguf}", str(writer)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [writer]}
    with (
        subprocess.Popen(command, text=True, start_new_session=True, **pipes) as parent,
        os.fdopen(reader) as pipe_reader,
    ):
        os.close(writer)
        assert parent.stdout.readline() == "ready\n"
        os.killpg(parent.pid, signal.SIGINT)
        print(file=parent.stdin, flush=True)
        assert parent.stdout.readline() == "a\n"
        parent.kill()
        assert pipe_reader.read() == ""


async def test_oversized_prompt_raises_overflow_error(start_model, tiny_gguf):
    model = await start_model(f"local/{tiny_gguf}", context_window=256)
    with pytest.raises(ModelError) as exc_info:
        await generate_reply(model, "x" * 300)
    assert exc_info.value.kind == "overflow"


async def test_conversations_keep_their_prefixes(start_model, tiny_gguf):
    model = await start_model(f"local/{tiny_gguf}")
    conversations = {name: ["Be brief. " * 100] for name in "AB"}
    sizes = {}
    for name in "AABABBA":
        texts = conversations[name]
        texts.append(f"{name} asks something. " * 5)
        reply, usage = await generate_reply(model, *texts)
        texts.append(reply)
        assert usage.cached_input >= sizes.get(name, 1000 if sizes else 0)
        sizes[name] = usage.cached_input + usage.fresh_input


async def test_concurrent_requests_share_the_system_prompt(start_model, tiny_gguf):
    model = await start_model(f"local/{tiny_gguf}")
    replies = await asyncio.gather(
        *(generate_reply(model, "Be brief. " * 100, f"{n}?", max_tokens=n) for n in range(1, 9))
    )
    assert [text for text, _ in replies] == ["a" * n for n in range(1, 9)]
    assert sum(usage.cached_input < 1000 for _, usage in replies) == 1


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [("CPU_INFO", Path("/dev/null"), "AVX2"), ("OPENMP_LIBRARY", "libgomp.so.absent", "libgomp1")],
)
@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="these apply to x86-64 Linux")
def test_missing_requirement_is_reported(monkeypatch, attribute, value, cause):
    requirements.check_platform()
    monkeypatch.setattr(requirements, attribute, value)
    with pytest.raises(ModelError, match=cause):
        requirements.check_platform()


@pytest.mark.parametrize(("size", "cause"), [(10**13, "of memory and this machine has"), (10**9, "of disk space")])
def test_memory_and_disk_space_are_checked_before_the_download(hub, monkeypatch, home, size, cause):
    monkeypatch.setattr(
        "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**8))
    hub.repos["me/big"], hub.reported_size = {"big.gguf": b""}, size
    with pytest.raises(ModelError, match=cause):
        download_model(catalog.HubModel("me/big", "big.gguf"), lambda loading: None)
    assert {method for method, _, _ in hub.requests} == {"HEAD"}


@pytest.mark.parametrize(("spare_tokens", "context"), [(20_000, 16_384), (10_000, 8192), (0, 4096)])
def test_the_context_shrinks_to_fit_the_memory(tiny_gguf, monkeypatch, spare_tokens, context):
    memory = tiny_gguf.stat().st_size + requirements.RESERVED_BYTES + spare_tokens * 4 * 64
    monkeypatch.setattr(requirements, "measure_memory", lambda: memory)
    assert server.plan_memory(tiny_gguf, None) == (context, 0)
    assert server.plan_memory(tiny_gguf, 32_768)[0] == 32_768


async def test_thinking_is_off_by_default_and_warmed_prefix_matches_request(start_model, hub):
    hub.repos[SMOL.repo] = build_tiny_checkpoint("smollm3")
    model = await start_model(f"local/{SMOL.repo}")
    await model.warm([Message("system", "Be brief. " * 100)])
    for options in ({"schema": {"type": "object"}}, {}):
        assert (await generate_reply(model, "Be brief. " * 100, "Hi", **options))[1].cached_input > 1000
    assert (await generate_reply(model, "Be brief. " * 100, "Hi", reasoning="high"))[1].cached_input < 100


@pytest.mark.real_model
async def test_real_model_answers_and_conforms_to_schema(start_model, real_model_id):  # noqa: F811
    model = await start_model(real_model_id)
    assert (model.name, model.context_window) == ("SmolLM2-135M-Instruct", 8192)
    assert "Paris" in (await generate_reply(model, "What is the capital of France?", max_tokens=12, temperature=0))[0]
    properties = {
        "level": {"enum": [0, 0.5, 1]},
        "tags": {
            "type": "array",
            "minItems": 1,
            "uniqueItems": True,
            "maxItems": 2,
            "items": {"enum": ["logic", "code"]},
        },
        "note": {"anyOf": [{"type": "string", "maxLength": 12}, {"type": "null"}]},
        "extra": {"type": "boolean"},
    }
    schema = {"type": "object", "properties": properties, "required": [*properties][:3], "additionalProperties": False}
    text, _ = await generate_reply(
        model, "Write indented JSON with a level, tags and a note.", max_tokens=80, schema=schema
    )
    reply = json.loads(text)
    assert text.startswith(f'{{"level":{reply["level"]},"tags":["') and "\n" not in text
    assert reply["level"] in (0, 0.5, 1) and len(reply["tags"]) <= 2 and len(reply["note"] or "") <= 12
