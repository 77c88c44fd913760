"""Load prompt templates and their data files. A file of the same name in the user's `prompts/` overrides each."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

lazy import jinja2
lazy from jinja2 import Environment, TemplateError, meta

from cds_engine.core.directories import config_folder
from cds_engine.core.validation import nearest
from cds_engine.errors import CdsError


@cache
def _get_environment(override_directory: Path) -> Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([override_directory, str(files("cds_engine.prompts"))], encoding="utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def render_prompt(name: str, /, **values: object) -> str:
    """Render the Jinja template `prompts/NAME.md` with `values`."""
    return render_prompts(name, [values])[0]


def render_prompts(name: str, contexts: Iterable[Mapping[str, object]]) -> list[str]:
    """Render template `name` with each of `contexts`. It is looked up once, as lookup is slower than rendering."""
    try:
        template = _get_environment(config_folder() / "prompts").get_template(f"{name}.md")
        template.globals = dict(template.globals)  # Jinja copies them on every render, and its ChainMap is slow.
        return [template.render(values).strip() for values in contexts]
    except (TemplateError, UnicodeError) as error:
        raise CdsError(f"The prompt {name}.md cannot be used: {error}") from error


def load_prompt_data(name: str) -> dict[str, Any]:
    """Return the parsed content of `prompts/NAME.toml`."""
    return _load_toml(config_folder() / "prompts", f"{name}.toml")


@cache
def _load_toml(override_directory: Path, name: str) -> dict[str, Any]:
    override_path = override_directory / name
    try:
        return tomllib.loads(
            (override_path if override_path.exists() else files("cds_engine.prompts") / name).read_text("utf-8-sig")
        )
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise CdsError(f"{override_path} cannot be used: {error}") from error


def validate_prompt_overrides() -> None:
    """Raise CdsError for an override that replaces no built-in file, is malformed or reads an unknown variable."""
    if (directory := config_folder() / "prompts").is_dir():
        _validate_overrides(directory)


@cache
def _validate_overrides(directory: Path) -> None:
    built_in_directory = Path(str(files("cds_engine.prompts")))
    names, built_in_names = _list_prompt_files(directory), _list_prompt_files(built_in_directory)
    included_names: set[str] = set()
    for name in sorted(names & built_in_names):
        if name.endswith(".toml"):
            _load_toml(directory, name)
            continue
        try:
            variables = _find_variables(_get_environment(directory), name, included_names)
        except (TemplateError, UnicodeError, OSError) as error:
            raise CdsError(f"{directory / name} cannot be used: {type(error).__name__}: {error}") from error
        available = _find_variables(_get_environment(built_in_directory), name, set())
        if unknown := sorted(variables - available):
            raise CdsError(
                f"{directory / name} reads the variable '{unknown[0]}', which this prompt does not have. "
                f"Its variables are: {', '.join(sorted(available)) or 'none'}."
            )
    if unused := sorted(names - built_in_names - included_names):
        raise CdsError(
            f"{directory / unused[0]} overrides no built-in prompt; rename or remove it. "
            + nearest(unused[0], sorted(built_in_names))
        )


def _list_prompt_files(directory: Path) -> set[str]:
    paths = (path.relative_to(directory) for path in directory.glob("**/*", recurse_symlinks=True))
    visible = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    return {path.as_posix() for path in visible if path.suffix in (".md", ".toml")}


def _find_variables(
    environment: Environment, name: str, included_names: set[str], parents: Collection[str] = ()
) -> set[str]:
    """Return the variables that a template and its includes read, and add the includes to `included_names`."""
    assert environment.loader
    template = environment.parse(environment.loader.get_source(environment, name)[0])
    variables = meta.find_undeclared_variables(template)
    assigned = {node.name for node in template.find_all(jinja2.nodes.Name) if node.ctx != "load"}
    for included in meta.find_referenced_templates(template):
        if included and included not in parents:
            included_names.add(included)
            variables |= _find_variables(environment, included, included_names, {name, *parents})
    return variables - assigned
