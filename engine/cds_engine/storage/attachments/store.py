"""The directory that holds a session's attachments. Each file is named by its SHA-256 digest."""

import os
import re
import shutil
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
lazy from tempfile import mkdtemp

from cds_engine.core.values import Attachment, TemporaryFiles
from cds_engine.errors import CdsError

_DIGEST = re.compile(r"[0-9a-f]{64}")


def create_temporary_directory() -> TemporaryFiles:
    """The directory is removed when the result is garbage collected, or at exit."""
    directory = Path(mkdtemp(prefix="cds-"))
    files = TemporaryFiles(directory)
    weakref.finalize(files, shutil.rmtree, directory, ignore_errors=True)
    return files


class AttachmentStore:
    def __init__(self, session_path: Path | None) -> None:
        """With no `session_path`, the files are temporary."""
        self._directory = session_path.with_suffix(".attachments") if session_path else None
        self._temporary_files: TemporaryFiles | None = None
        self._text_paths: dict[str, Path] = {}

    def add(self, attachment: Attachment) -> Attachment:
        """Store the files that `read_attachment` staged, and return `attachment` without its reference to them."""
        if staging_directory := attachment._staged_files.directory:
            self._link_files(staging_directory, (attachment, *attachment.sheets))
            attachment = attachment.model_copy()
            attachment._staged_files = TemporaryFiles()
        return attachment

    def copy_from(self, source: AttachmentStore, attachments: Iterable[Attachment]) -> None:
        """A file that `source` lacks is skipped, and is reported when a run needs it."""
        files = [file for attachment in attachments for file in (attachment, *attachment.sheets)]
        self._link_files(source._get_directory(), files)

    def get_path(self, attachment: Attachment) -> Path:
        """The file that a program opens. An attachment with no digest has all of its content in `text`."""
        if not attachment.digest:
            return self._write_text(attachment.text)
        if path := _find_file(self._get_directory(), attachment.digest):
            return path
        raise CdsError(
            f"The stored copy of the attachment {attachment.name!r} is missing from {self._get_directory()}. "
            "Restore that directory, or attach the file again."
        )

    def delete(self) -> None:
        directory = self._get_directory()
        if directory.is_dir(follow_symlinks=False):
            for path in directory.iterdir():
                if _DIGEST.fullmatch(path.stem):
                    path.unlink()
            with suppress(OSError):  # It has files that cds did not create.
                directory.rmdir()

    def close(self) -> None:
        """Remove the temporary files."""
        self._temporary_files, self._text_paths = None, {}

    def _get_directory(self) -> Path:
        return self._directory or self._get_temporary_directory()

    def _get_temporary_directory(self) -> Path:
        self._temporary_files = self._temporary_files or create_temporary_directory()
        return self._temporary_files.get_path("")

    def _write_text(self, text: str) -> Path:
        if text not in self._text_paths:
            path = self._get_temporary_directory() / str(len(self._text_paths))
            path.write_text(text, encoding="utf-8", newline="")
            self._text_paths[text] = path
        return self._text_paths[text]

    def _link_files(self, source_directory: Path, attachments: Iterable[Attachment]) -> None:
        directory = self._get_directory()
        for attachment in attachments:
            source = _find_file(source_directory, attachment.digest)
            if not source or _find_file(directory, attachment.digest):
                continue
            try:
                directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not directory.is_dir(follow_symlinks=False):
                    directory.mkdir(mode=0o700)
                _link_or_copy(source, directory / attachment.digest)
            except OSError as error:
                raise CdsError(f"Cannot store {attachment.name} in {directory}: {error.strerror}.") from error


def _find_file(directory: Path, digest: str) -> Path | None:
    """A session file is untrusted, so neither its digests nor symlinks beside it may lead out of `directory`."""
    path = directory / digest
    is_stored = _DIGEST.fullmatch(digest) and not directory.is_symlink() and path.is_file(follow_symlinks=False)
    return path.absolute() if is_stored else None


def _link_or_copy(source: Path, target: Path) -> None:
    partial_path = target.with_suffix(".partial")
    partial_path.unlink(missing_ok=True)
    try:
        try:
            os.link(source, partial_path)
        except OSError:  # Another file system, or one without hard links.
            shutil.copyfile(source, partial_path)
        partial_path.chmod(0o600)
        partial_path.replace(target)
    finally:
        partial_path.unlink(missing_ok=True)
