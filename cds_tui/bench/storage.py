"""A benchmark's output directory: its manifest, and a session and a grade for every attempt.

    bench.json                       the file, model and seed, and each method's settings
    METHOD/QUESTION-rREPEAT/         one attempt: its session, and grade.json once it has ended

Attempts share no file, so processes that run different methods do not conflict.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from cds_engine import CdsError, ModelSpec, Settings, Status, Usage, write_atomically
from cds_tui.bench.question import CaseTests, Question

MANIFEST_FILENAME = "bench.json"
GRADE_FILENAME = "grade.json"
_IGNORED_SETTINGS = {"model", "method", "mode", "seed", "timeout", "retries", "retry_delay"}


class Manifest(BaseModel):
    file: str
    fingerprint: str
    model: str
    address: str | None
    seed: int
    model_settings: dict[str, Any] = {}
    methods: dict[str, dict[str, Any]] = {}
    """The settings that affect each method's results."""


class Grade(BaseModel):
    """The result of one attempt at one question."""

    model_config = ConfigDict(allow_inf_nan=False)

    question: str
    repeat: int
    correct: bool | None
    """None after an error that the model did not cause, such as a server error."""
    by_round: list[bool]
    """Whether the answer after each round was correct. The last item is for the final answer."""
    status: Status
    evidence: str | None = None
    note: str
    usage: Usage
    seconds: float
    fields: dict[str, str]


@contextmanager
def lock_output_directory(output_directory: Path, manifest: Manifest) -> Iterator[Manifest]:
    """Lock the methods of `manifest` in a compatible `output_directory`, and yield the stored manifest."""
    with ExitStack() as locks:
        try:
            output_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(output_directory / ".lock"):
                previous = (
                    read_manifest(output_directory) if (output_directory / MANIFEST_FILENAME).exists() else manifest
                )
                _check_compatible(output_directory, previous, manifest)
                for method in manifest.methods:
                    (output_directory / method).mkdir(exist_ok=True)
                    locks.enter_context(FileLock(output_directory / method / ".lock", timeout=0))
                write_record(
                    output_directory / MANIFEST_FILENAME,
                    manifest.model_copy(update={"methods": previous.methods | manifest.methods}),
                )
        except Timeout as error:
            raise CdsError(
                f"Another cds is running {Path(error.lock_file).parent.name} in {output_directory}."
            ) from None
        except OSError as error:
            raise CdsError(f"Cannot write to {output_directory}: {error.strerror}.") from error
        yield previous


def build_manifest(
    file: Path, questions: Iterable[Question], settings: Settings, methods: Sequence[str], seed: int
) -> Manifest:
    digests = sorted(_hash_text(repr(_get_question_content(question))) for question in questions)
    return Manifest(
        file=file.name.encode(errors="replace").decode(),
        fingerprint=_hash_text("".join(digests)),
        model=settings.model.id,
        address=settings.model.api_base,
        seed=seed,
        model_settings=_dump_model_settings(settings.model, "model"),
        methods={method: _dump_method_settings(settings, method) for method in methods},
    )


def get_attempt_directory(output_directory: Path, method: str, question: Question, repeat: int) -> Path:
    # The digest distinguishes ids that differ only in case or in characters that the file name omits.
    name = re.sub(r"[^A-Za-z0-9]+", "_", question.id)[:48]
    return output_directory / method / f"{name}-{_hash_text(question.id)[:8]}-r{repeat}"


def read_manifest(output_directory: Path) -> Manifest:
    if not (output_directory / MANIFEST_FILENAME).is_file():
        raise CdsError(f"{output_directory} contains no benchmark; pass the --out directory of `cds bench run`.")
    manifest = _read_record(output_directory / MANIFEST_FILENAME, Manifest)
    if manifest is None:
        raise CdsError(f"{output_directory / MANIFEST_FILENAME} is corrupt, or was not written by cds.")
    return manifest


def read_grade(attempt_directory: Path) -> Grade | None:
    """Return None if the grade is absent or corrupt. The next run then grades the session again."""
    return _read_record(attempt_directory / GRADE_FILENAME, Grade)


def write_record(path: Path, value: BaseModel) -> None:
    try:
        write_atomically(path, value.model_dump_json(indent=1))
    except OSError as error:
        raise CdsError(f"Cannot write {path}: {error.strerror}.") from error


def _read_record[Stored: BaseModel](path: Path, record_type: type[Stored]) -> Stored | None:
    try:
        return record_type.model_validate_json(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    except OSError as error:
        raise CdsError(f"Cannot read {path}: {error.strerror}.") from error


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _get_question_content(question: Question) -> tuple[object, ...]:
    tests = question.tests
    content = question.id, question.prompt, question.answer, tests.packed if isinstance(tests, CaseTests) else tests
    return *content, *((attachment.name, attachment.digest or attachment.text) for attachment in question.attachments)


def _dump_model_settings(spec: ModelSpec, prefix: str) -> dict[str, Any]:
    """Every setting but `api_base`, since a server may move between runs."""
    return {f"{prefix}.{name}": value for name, value in spec.model_dump(mode="json", exclude={"api_base"}).items()}


def _dump_method_settings(settings: Settings, method: str) -> dict[str, Any]:
    values = settings.model_dump(mode="json", exclude=_IGNORED_SETTINGS)
    for role, spec in settings.roles.items():
        values |= _dump_model_settings(spec, f"roles.{role}")
    for tier, spec in settings.tiers.items():
        values |= _dump_model_settings(spec, f"tiers.{tier}")
    return values | {
        "roles": {role: spec.id for role, spec in settings.roles.items()},
        "tiers": {str(tier): spec.id for tier, spec in settings.tiers.items()},
        "method_options": {name: table for name, table in settings.method_options.items() if method.startswith(name)},
    }


def _check_compatible(output_directory: Path, previous: Manifest, current: Manifest) -> None:
    def build_error(difference: str) -> CdsError:
        return CdsError(
            f"{output_directory} contains results {difference}. Choose another --out, so that they are not mixed."
        )

    if previous.model != current.model:
        raise build_error(f"of the model {previous.model}, not {current.model}")
    for name, value in previous.model_settings.items():
        if current.model_settings.get(name, value) != value:
            raise build_error(f"with {name} = {value}, not {current.model_settings[name]}")
    if previous.seed != current.seed:
        raise build_error(f"with the seed {previous.seed}, not {current.seed}")
    if previous.fingerprint != current.fingerprint:
        raise build_error(f"for {previous.file} as it was then, whose questions or answers differ from this file's")
    for method, settings in current.methods.items():
        for name, value in previous.methods.get(method, {}).items():
            if settings.get(name, value) != value:
                raise build_error(f"of {method} with {name} = {value}, not {settings[name]}")
