"""cds and the clients that it is compared with: how each is installed, configured for a fake server, and started."""

import compileall
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

import cds_engine
import cds_tui

PEERS = {"llm": "llm==0.36", "elia": "elia-chat==1.10.0"}
CACHE_DIRECTORY = platformdirs.user_cache_path("cds-benchmarks")
CDS = str(Path(sys.executable).with_name("cds"))


@dataclass(frozen=True)
class Client:
    name: str
    chat_command: Sequence[str]
    ready_text: str
    """The text that appears when the chat accepts input."""
    send_key: str = "Enter"
    ask_command: Sequence[str] = ()
    """The command that answers the question in its last argument and exits."""
    hosted_flags: Sequence[str] = ()
    """Flags that select the hosted provider code path, if the client has a separate one."""


def compile_cds() -> None:
    for package in (cds_engine, cds_tui):
        compileall.compile_dir(package.__path__[0], quiet=1)


def install_peers() -> None:
    """Install each peer once, in its own virtual environment on this Python, with compiled bytecode."""
    for name, requirement in PEERS.items():
        directory = _get_venv_path(name)
        if (directory / "installed").exists():
            continue
        print(f"Installing {requirement} in {directory}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", directory], check=True)
        python = ("--python", directory / "bin/python")
        uv, pip = ("uv", "pip", "install", "--compile-bytecode", *python), (sys.executable, "-m", "pip", *python)
        subprocess.run([*(uv if shutil.which("uv") else (*pip, "install")), "--quiet", requirement], check=True)
        (directory / "installed").touch()


def build_environment(home: Path) -> dict[str, str]:
    """Return variables that keep every client's files under `home` and stop elia from downloading prices."""
    return {
        "HOME": str(home),
        "CDS_HOME": str(home / "cds"),
        "LLM_USER_PATH": str(home / "llm"),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }


def configure_clients(url: str, home: Path) -> list[Client]:
    """Write config files under `home` that point cds, llm and elia at `url`, and return the clients."""
    settings = {
        "cds/config.toml": f'model = "openai/test"\napi_base = "{url}"',
        "llm/extra-openai-models.yaml": json.dumps([{"model_id": "test", "model_name": "test", "api_base": url}]),
        "llm/default_model.txt": "test",
        ".config/elia/config.toml": (
            f'default_model = "test"\n[[models]]\nid = "test"\nname = "openai/test"\napi_base = "{url}"\napi_key = "x"'
        ),
    }
    for name, text in settings.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    llm, elia = (str(_get_venv_path(name) / "bin" / name) for name in PEERS)
    hosted = ("--model", "deepseek/deepseek-flash", "--api-base", url)
    return [
        Client("cds", [CDS], "question", ask_command=[CDS, "ask"], hosted_flags=hosted),
        Client("llm", [llm, "chat"], "\n>", ask_command=[llm]),
        Client("elia", [elia], "Enter your", send_key="C-j"),
    ]


def _get_venv_path(name: str) -> Path:
    return CACHE_DIRECTORY / f"{PEERS[name].replace('==', '-')}-{sys.implementation.cache_tag}"
