"""Download a model from the hub, under a file lock. Each file is renamed to its target only when complete."""

import hashlib
import io
import os
import re
import shutil
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import get_hf_file_metadata, hf_hub_url, list_repo_files
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from cds_engine.models.base import Loading, ModelError, ProgressCallback
from cds_engine.models.embedded.catalog import (
    QUANTIZATION_BY_REPO,
    HubModel,
    get_display_name,
    is_gguf,
    is_safe_relative_path,
    list_shards,
)
from cds_engine.models.embedded.requirements import check_disk_space, check_memory, format_size
lazy from cds_engine.models.embedded.convert import convert_checkpoint, select_checkpoint_files

METADATA_TIMEOUT = 120
_CONVERTED_SIZE_RATIO = {"Q4_0": 0.32, "Q8_0": 0.54}
"""The size of a converted file relative to its 16-bit checkpoint."""


class HubRefusedError(ModelError):
    """The hub returned HTTP 403 or 404."""


@dataclass(frozen=True)
class _RemoteFile:
    url: str
    target: Path
    size: int
    etag: str

    @property
    def partial_path(self) -> Path:
        return self.target.with_name(f"{self.target.name}.{self.etag}.partial")

    @property
    def missing_bytes(self) -> int:
        return self.size - sum(path.stat().st_size for path in (self.target, self.partial_path) if path.is_file())


def download_model(model: HubModel, report: ProgressCallback) -> Path:
    with _lock_download(model, report), _translate_hub_errors(model):
        if path := model.find_local_file():
            return path
        report(Loading(f"Looking up {get_display_name(model)}"))
        if model.converted_file:
            return _download_and_convert(model, model.converted_file, report)
        name = model.file if model.file and is_gguf(model.file) else model.select_file(list_repo_files(model.repo))
        if not is_safe_relative_path(name):
            raise ModelError(f"{name} is not the name of a file in {model.repo}")
        _download_files(model, list_shards(name), model.directory, report)
        if name != model.file:
            model.selection_file.write_text(name, encoding="utf-8")
        return model.directory / list_shards(name)[0]


@contextmanager
def _lock_download(model: HubModel, report: ProgressCallback) -> Iterator[None]:
    model.directory.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{model.directory}.lock")
    try:
        acquired = lock.acquire(blocking=False)
    except Timeout:
        report(Loading(f"Waiting for another cds that is downloading {get_display_name(model)}"))
        acquired = lock.acquire()
    with acquired:
        yield


@contextmanager
def _translate_hub_errors(model: HubModel) -> Iterator[None]:
    try:
        yield
    except HfHubHTTPError as error:
        status = error.response.status_code
        model_name = f"{model.repo}:{model.file}" if model.file else model.repo
        advice = "; check the name, and set HF_TOKEN if it is gated" if status in (401, 403, 404) else ""
        error_type = HubRefusedError if status in (403, 404) else ModelError
        raise error_type(f"The model hub returned HTTP {status} for {model_name}{advice}") from error
    except ModelError:
        raise
    except Exception as error:
        # The exception types depend on the HTTP library that the huggingface_hub release uses.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ModelError(f"Could not download {model.repo} ({cause}); the next attempt resumes it") from error


def _download_and_convert(model: HubModel, target: Path, report: ProgressCallback) -> Path:
    source, quantization = model.directory / "checkpoint", QUANTIZATION_BY_REPO[model.repo]
    names = select_checkpoint_files(list_repo_files(model.repo))
    _download_files(model, names, source, report, converted_ratio=_CONVERTED_SIZE_RATIO[quantization])
    temporary_path = source / target.name
    text = f"Converting {get_display_name(model)}"
    convert_checkpoint(source, temporary_path, quantization, lambda fraction: report(Loading(text, fraction)))
    _commit_file(temporary_path, target)
    shutil.rmtree(source)
    return target


def _download_files(
    model: HubModel, names: list[str], directory: Path, report: ProgressCallback, converted_ratio: float = 0
) -> None:
    """Check memory and disk space for all of `names` and their converted file, then download them."""
    files = [_look_up_file(model, name, directory) for name in names]
    total = sum(file.size for file in files)
    converted_size = round(total * converted_ratio)
    check_memory(get_display_name(model), converted_size or total)
    check_disk_space(
        get_display_name(model), model.directory.parent, converted_size + sum(f.missing_bytes for f in files)
    )
    text, completed = f"Downloading {get_display_name(model)} ({format_size(total)})", 0

    def report_progress(offset: int) -> None:
        report(Loading(text, (completed + offset) / total if total else None))

    for file in files:
        if not file.target.is_file():
            _download_file(file, report_progress)
            _verify_checksum(file)
            _commit_file(file.partial_path, file.target)
        completed += file.size


def _look_up_file(model: HubModel, name: str, directory: Path) -> _RemoteFile:
    url = hf_hub_url(model.repo, name)
    metadata = get_hf_file_metadata(url, timeout=METADATA_TIMEOUT)
    return _RemoteFile(url, directory / name, metadata.size or 0, re.sub(r"\W", "", metadata.etag or ""))


def _download_file(remote: _RemoteFile, on_progress: Callable[[int], None]) -> None:
    remote.target.parent.mkdir(parents=True, exist_ok=True)
    for path in remote.target.parent.iterdir():
        if path != remote.partial_path and path.name.startswith(f"{remote.target.name}.") and path.suffix == ".partial":
            path.unlink()
    with _ProgressFile(remote.partial_path, on_progress) as file:
        if file.tell() > remote.size:
            file.seek(file.truncate(0))
        on_progress(file.tell())
        http_get(
            remote.url, file, resume_size=file.tell(), headers=build_hf_headers(), expected_size=remote.size or None
        )


def _verify_checksum(remote: _RemoteFile) -> None:
    # The hub's ETag of a large file is its SHA-256.
    if len(remote.etag) != 64:
        return
    with remote.partial_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != remote.etag:
        remote.partial_path.unlink()
        raise ModelError(f"The download of {remote.target.name} is corrupt: its SHA-256 differs; try again")


class _ProgressFile(io.BufferedWriter):
    def __init__(self, path: Path, on_progress: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path, "ab"))
        self._on_progress = on_progress

    def write(self, data: Buffer, /) -> int:
        written = super().write(data)
        self._on_progress(self.tell())
        return written


def _commit_file(temporary_path: Path, target: Path) -> None:
    with temporary_path.open("rb+") as file:
        os.fsync(file.fileno())
    temporary_path.replace(target)
