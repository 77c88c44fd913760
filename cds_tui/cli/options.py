"""The options and arguments that several commands share, with their shell completion."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any

import click
lazy from click.shell_completion import CompletionItem

lazy from cds_engine import PROVIDERS, CdsError, list_sessions, method_names
lazy from cds_tui.config import load_config
lazy from cds_tui.text.escaping import fit_line

type Flags = dict[str, object]
Command = Callable[..., Any]

_FLAGS_META_KEY = "cds.flags"
_MAX_SESSION_COMPLETIONS = 50


def _filter_by_prefix(prefix: str, names: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name.startswith(prefix)]


def _complete_method(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    return _filter_by_prefix(prefix, method_names())


def _complete_model(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    names = ["local", *(name for provider in PROVIDERS for name in (provider.default_model, provider.cheap_model))]
    with suppress(CdsError):
        names += load_config().named_models
    return _filter_by_prefix(prefix, filter(str.isprintable, names))


def _complete_session(context: click.Context, parameter: click.Parameter, prefix: str) -> list[Any]:
    if "/" in prefix or "." in prefix:
        return [CompletionItem(prefix, type="file")]
    titles = {"last": "the newest session"} | {listing.id: listing.title for listing in list_sessions()}
    names = _filter_by_prefix(prefix, filter(str.isalnum, titles))[:_MAX_SESSION_COMPLETIONS]
    return [CompletionItem(name, help=fit_line(titles[name], 60)) for name in names]


def _store_flag(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    # `meta` is shared with the parent command, so an option may precede or follow the subcommand.
    if value is not None:
        context.meta.setdefault(_FLAGS_META_KEY, {})[parameter.name] = value


def _create_run_option(name: str, metavar: str | None, help: str, **attributes: Any) -> Callable[[Command], Command]:
    return click.option(name, metavar=metavar, help=help, expose_value=False, callback=_store_flag, **attributes)


_RUN_OPTIONS = (
    _create_run_option(
        "--model",
        "MODEL",
        "local (the default), a name from the settings, or PROVIDER/NAME. See `cds models`.",
        shell_complete=_complete_model,
    ),
    _create_run_option("--api-base", "URL", "The URL of the model's server. Its API key is CDS_API_KEY."),
    _create_run_option(
        "--method", "NAME", "How to reason: cds (the default), cot, direct...", shell_complete=_complete_method
    ),
    _create_run_option("--max-rounds", "N", "The maximum number of rounds for a question (12)."),
    _create_run_option(
        "--reasoning", None, "How much the model thinks.", type=click.Choice(["none", "low", "medium", "high"])
    ),
    _create_run_option(
        "--verify",
        None,
        "How much evidence to seek for an answer (auto).",
        type=click.Choice(["auto", "off", "always"]),
    ),
    _create_run_option(
        "--tools", None, "Whether the worker can run Python (on for cds).", type=click.Choice(["on", "off"])
    ),
    _create_run_option("--timeout", "SECONDS", "The idle timeout of a model call (600)."),
    _create_run_option("--max-cost", "DOLLARS", "The limit on a question's cost (2). `none` removes a limit."),
    _create_run_option("--max-tokens", "N", "The limit on a question's tokens."),
    _create_run_option("--max-seconds", "SECONDS", "The limit on a question's working time."),
)


def add_run_options(command: Command) -> Command:
    """Add the run options. The command gets those that were given as `flags`, which `load_config` takes."""

    @wraps(command)
    def call_with_flags(*args: Any, **kwargs: Any) -> Any:
        return command(*args, flags=dict(click.get_current_context().meta.get(_FLAGS_META_KEY, {})), **kwargs)

    decorated: Command = call_with_flags
    for option in reversed(_RUN_OPTIONS):
        decorated = option(decorated)
    return decorated


def add_session_argument(name: str = "reference", metavar: str = "ID") -> Callable[[Command], Command]:
    return click.argument(name, metavar=metavar, shell_complete=_complete_session)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
