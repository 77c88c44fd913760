"""`cds models` and `cds doctor`: list the available models and diagnose the installation."""

lazy import asyncio

import click

from cds_tui.cli.errors import EXIT_FAILURE, MAX_ERROR_CELLS, print_notice
from cds_tui.cli.options import Flags, add_run_options, json_option
from cds_tui.cli.output import print_json, print_text
lazy from cds_tui.cli.diagnostics import run_diagnostics
lazy from cds_tui.config import load_config
lazy from cds_tui.config.choices import ModelChoice, find_model_choices
lazy from cds_tui.screen.keys import resolve_keys
lazy from cds_tui.text.escaping import fit_line
lazy from cds_tui.views.formatting import format_model


@click.command(short_help="List the models that can be used here.")
@json_option
@add_run_options
def models(as_json: bool, flags: Flags) -> None:
    """List your named models, providers with an API key, reachable local servers, and the embedded model."""
    config = load_config(flags)
    current_model = config.settings.model
    choices = asyncio.run(find_model_choices(config))
    chosen = next((choice for choice in choices if config.resolve_model(choice.name) == current_model), None)
    if not chosen:
        chosen = ModelChoice(current_model.id, "named", f"as you chose it: {format_model(current_model)}")
        choices.insert(0, chosen)
    if as_json:
        print_json([vars(choice) | {"chosen": choice is chosen} for choice in choices])
        return
    width = max(len(choice.name) for choice in choices)
    for choice in choices:
        print_text(f"{'*' if choice is chosen else ' '} {choice.name:<{width}}  {choice.detail}".replace("\n", " "))
    print_notice('* is in use. Choose another with --model NAME, or with model = "NAME" in config.toml.')


@click.command(short_help="Test the setup, and suggest fixes.")
@add_run_options
def doctor(flags: Flags) -> None:
    """Test the setup, and suggest a fix for each error. It makes one short call to each configured model."""
    error_count = 0
    for finding in run_diagnostics(flags, resolve_keys):
        error_count += finding.verdict == "FAULT"
        click.echo(f"{finding.verdict:<5}  {finding.topic:<8}  {fit_line(finding.text, MAX_ERROR_CELLS)}")
    if error_count:
        raise click.exceptions.Exit(EXIT_FAILURE)
