"""An installation outside the checkout is complete. It uses this environment's dependencies, offline."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.cli.conftest import ANSWER
from tests.fake_servers import FakeServer
from tests.scripted import Script

ROOT = Path(__file__).parents[1]
INSTALL_PATHS = {"prompts": "cds_engine/prompts", "themes": "cds_tui/themes", "engine": ".", "cds_tui": "cds_tui"}


def run_command(*command, cwd):
    result = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(source):
    # The wheel is built from the sdist, so a file missing from either fails the test.
    run_command(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def create_git_repository(source):
    run_command("git", "init", cwd=source)
    run_command("git", "add", ".", cwd=source)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run_command("git", *author, "commit", "--no-verify", "-m", "All", cwd=source)
    return f"git+{source.as_uri()}"


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("create_distribution", [build_wheel, create_git_repository])
def test_an_installed_cds_works_and_installs_only_its_own_packages(create_distribution, tmp_path, monkeypatch):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist"))
    expected = {
        Path(install_path, file)
        for directory, install_path in INSTALL_PATHS.items()
        for file in list_files(source / directory)
    }
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    # The .pth files of a directory added this way are not processed, so the checkout is not importable.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile")
    run_command(environment / "bin/python", "-m", "pip", "install", *offline, create_distribution(source), cwd=tmp_path)
    shutil.rmtree(source)

    assert expected <= list_files(packages)
    assert {path.name for path in packages.iterdir() if path.suffix != ".dist-info"} == {
        "borrowed.pth",
        "cds_engine",
        "cds_tui",
    }
    print_paths = "import cds_engine, cds_tui; print(cds_engine.__file__, cds_tui.__file__)"
    assert run_command(environment / "bin/python", "-c", print_paths, cwd=tmp_path).count(str(packages)) == 2
    themes = "from cds_tui.config.themes import load_themes; print(*load_themes().themes)"
    actual = run_command(environment / "bin/python", "-c", themes, cwd=tmp_path).split()
    assert set(actual) == {path.stem for path in ROOT.glob("themes/*.toml")}
    with FakeServer(script=Script()) as server:
        model = ("--model", "openai/test", "--api-base", server.url)
        assert run_command(environment / "bin/cds", "ask", *model, "What is 6 * 7?", cwd=tmp_path) == ANSWER + "\n"
