"""Every public name of the engine. Import them from `cds_engine`."""

from cds_engine.answers import (
    CodeBlock,
    answer_key,
    compare_answers,
    final_section,
    find_code_blocks,
    same_answer,
    short_answer,
    split_unit,
    strip_thinking,
)
from cds_engine.core import events
from cds_engine.core.events import (
    Command,
    Dismiss,
    Event,
    FixEffort,
    Force,
    Hint,
    Pause,
    Pin,
    Resume,
    RewriteAction,
    SetMode,
    Stop,
)
from cds_engine.core.messages import Message
from cds_engine.core.model_spec import ModelSpec, Prices
from cds_engine.core.record import Options
from cds_engine.core.reducer import fold
from cds_engine.core.settings import Loop, Mode, Role, Settings
from cds_engine.core.state import Call, Entry, ProgramRun, Round, State, Turn
from cds_engine.core.usage import Usage
from cds_engine.core.validation import nearest, validated
from cds_engine.core.values import (
    Attachment,
    Brief,
    Check,
    Outcome,
    Plan,
    Profile,
    Progress,
    Status,
    Target,
    TargetKind,
)
from cds_engine.methods.cds.dimensions import DIMENSIONS
from cds_engine.models.base import End, Loading, Model, ModelError, Piece, Request, Text, Thought
from cds_engine.models.capabilities import Capabilities
from cds_engine.models.embedded.catalog import default_model, source_of
from cds_engine.models.pool import ModelPool
from cds_engine.models.providers import (
    LOCAL_SERVERS,
    PROVIDERS,
    LocalServer,
    find_usable,
    key_in,
    provider_of,
    server_of,
)
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import outcome_of, write_up
from cds_engine.runtime.method_registry import Method, load_method, method_names, validate_method_options
from cds_engine.runtime.result import Result
from cds_engine.runtime.session import MAX_QUESTION_CHARACTERS, Run, Session
from cds_engine.runtime.solver import RunFailed, solve, solve_async
from cds_engine.runtime.templates import validate_prompt_overrides
from cds_engine.storage.atomic import write_atomically
from cds_engine.storage.forks import fork_session
from cds_engine.storage.journal import Saved
from cds_engine.storage.session_store import (
    Listing,
    delete_session,
    find_session,
    list_sessions,
    load_session,
    rename_session,
)
lazy from cds_engine.storage.attachments.decoding import BinaryFileError, open_text
lazy from cds_engine.storage.attachments.reading import read_attachment
lazy from cds_engine.tools import Interpreter, Limits, ProgramResult, check_sandbox, run_program

__all__ = [
    "DIMENSIONS",
    "LOCAL_SERVERS",
    "MAX_QUESTION_CHARACTERS",
    "PROVIDERS",
    "Attachment",
    "BinaryFileError",
    "Brief",
    "Call",
    "Capabilities",
    "Check",
    "CodeBlock",
    "Command",
    "Context",
    "Dismiss",
    "End",
    "Entry",
    "Event",
    "FixEffort",
    "Force",
    "Hint",
    "Interpreter",
    "Limits",
    "Listing",
    "Loading",
    "LocalServer",
    "Loop",
    "Message",
    "Method",
    "Mode",
    "Model",
    "ModelError",
    "ModelPool",
    "ModelSpec",
    "Options",
    "Outcome",
    "Pause",
    "Piece",
    "Pin",
    "Plan",
    "Prices",
    "Profile",
    "ProgramResult",
    "ProgramRun",
    "Progress",
    "Request",
    "Result",
    "Resume",
    "RewriteAction",
    "Role",
    "Round",
    "Run",
    "RunFailed",
    "Saved",
    "Session",
    "SetMode",
    "Settings",
    "State",
    "Status",
    "Stop",
    "Target",
    "TargetKind",
    "Text",
    "Thought",
    "Turn",
    "Usage",
    "answer_key",
    "check_sandbox",
    "compare_answers",
    "default_model",
    "delete_session",
    "events",
    "final_section",
    "find_code_blocks",
    "find_session",
    "find_usable",
    "fold",
    "fork_session",
    "key_in",
    "list_sessions",
    "load_method",
    "load_session",
    "method_names",
    "nearest",
    "open_text",
    "outcome_of",
    "provider_of",
    "read_attachment",
    "rename_session",
    "run_program",
    "same_answer",
    "server_of",
    "short_answer",
    "solve",
    "solve_async",
    "source_of",
    "split_unit",
    "strip_thinking",
    "validate_method_options",
    "validate_prompt_overrides",
    "validated",
    "write_atomically",
    "write_up",
]
