"""Resolve `local` model ids to files on disk. This module imports quickly and uses no network."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cds_engine.core.directories import models_folder
from cds_engine.models.base import ModelError

PREFERRED_QUANTIZATION = "Q4_K_M"
QUANTIZATION_BY_REPO = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "Q8_0",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "Q8_0",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "Q4_0",
    "HuggingFaceTB/SmolLM3-3B": "Q4_0",
}
"""The quantization used to convert each repository that publishes safetensors."""

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_SHARD_SUFFIX = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANTIZATION = re.compile(r"[-._](UD-)?(I?Q\d\w*|B?F\d\d)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class HubModel:
    repo: str
    file: str | None = None
    """A file name or a quantization such as Q8_0. None selects the repository's default file."""

    @property
    def directory(self) -> Path:
        return models_folder() / self.repo.replace("/", "--")

    @property
    def converted_file(self) -> Path | None:
        if self.file or self.repo not in QUANTIZATION_BY_REPO:
            return None
        return self.directory / f"{self.repo.partition('/')[2]}-{QUANTIZATION_BY_REPO[self.repo]}.gguf"

    @property
    def selection_file(self) -> Path:
        """The file that stores the selected file name, so that the id resolves identically offline."""
        return self.directory / f"{(self.file or 'default').replace('/', '--')}.choice"

    def find_local_file(self) -> Path | None:
        name = self.selection_file.read_text(encoding="utf-8") if self.selection_file.is_file() else self.file
        path = self.converted_file or self.directory / (name or "")
        return path if all(Path(part).is_file() for part in list_shards(str(path))) else None

    def select_file(self, files: Iterable[str]) -> str:
        """Return the GGUF file in `files` that matches `self.file` or `PREFERRED_QUANTIZATION`."""
        models = sorted(
            name for name in files if is_gguf(name) and list_shards(name)[0] == name and "mmproj" not in name
        )
        if not models:
            raise ModelError(f"{self.repo} has no GGUF file; specify a repository that has one")
        if len(models) == 1 and not self.file:
            return models[0]
        pattern = re.compile(rf"(^|[-._/]){re.escape(self.file or PREFERRED_QUANTIZATION)}$", re.IGNORECASE)
        matches = [name for name in models if pattern.search(_strip_gguf_suffix(name))]
        if len(matches) != 1:
            raise ModelError(f"Choose a file with local/{self.repo}:FILE, from {', '.join(matches or models)}")
        return matches[0]


DEFAULT = HubModel("unsloth/Qwen3-4B-Instruct-2507-GGUF", "Qwen3-4B-Instruct-2507-Q4_K_M.gguf")
FALLBACK = HubModel("HuggingFaceTB/SmolLM3-3B")
_DOWNLOAD_SIZES = {DEFAULT: "2.5 GB", FALLBACK: "6.2 GB"}


def get_fallback_marker() -> Path:
    """Return the marker file that exists once the hub has refused the default model."""
    return models_folder() / "default-refused"


def get_default_source() -> HubModel:
    return FALLBACK if get_fallback_marker().exists() and not DEFAULT.find_local_file() else DEFAULT


@dataclass(frozen=True, slots=True)
class DefaultModel:
    name: str
    download: str | None
    """The download size, such as "2.5 GB", or None if the model is on disk."""


def default_model() -> DefaultModel:
    """Return the model that the id `local` currently resolves to."""
    source = get_default_source()
    return DefaultModel(get_display_name(source), None if source.find_local_file() else _DOWNLOAD_SIZES[source])


def source_of(model_id: str) -> HubModel | Path:
    """Parse `model_id`: `local`, `local/REPO[:FILE]` or `local/PATH`."""
    rest = model_id.partition("/")[2]
    if not rest:
        return get_default_source()
    if "\0" in rest:
        raise ModelError(f"The model id {model_id!r} contains a NUL character")
    repo, _, file = rest.partition(":")
    if not _REPO.fullmatch(repo) or (not file and is_gguf(rest)):
        path = Path(os.path.expanduser(rest))  # noqa: PTH111  Path.expanduser raises for an unknown user.
        # In local/home/me/model.gguf, one slash is both the prefix separator and the root directory.
        return "/" / path if not os.path.exists(path) and os.path.exists("/" / path) else path.absolute()  # noqa: PTH110
    if not is_safe_relative_path(file):
        raise ModelError(f"{file} is not the name of a file in {repo}")
    # Repository names on the hub are case-insensitive.
    canonical_names = {name.lower(): name for name in (*QUANTIZATION_BY_REPO, DEFAULT.repo)}
    return HubModel(canonical_names.get(repo.lower(), repo), file or None)


def get_display_name(source: HubModel | Path) -> str:
    name = source.name if isinstance(source, Path) else source.repo.partition("/")[2]
    return _QUANTIZATION.sub("", _strip_gguf_suffix(name))


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_safe_relative_path(name: str) -> bool:
    """Whether `name` is a relative path with no `..` component."""
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def list_shards(name: str) -> list[str]:
    """Return the names of all shards of `name`, which may be split as in `-00001-of-00003.gguf`."""
    shard_match = _SHARD_SUFFIX.search(name)
    if not shard_match or not int(shard_match[2]):
        return [name]
    return [
        _SHARD_SUFFIX.sub(f"-{shard_number:05}-of-{shard_match[2]}", name)
        for shard_number in range(1, int(shard_match[2]) + 1)
    ]


def _strip_gguf_suffix(name: str) -> str:
    return re.sub(r"(?i)[-.]gguf$", "", _SHARD_SUFFIX.sub("", name))
