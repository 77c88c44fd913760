"""Model selection and background preloading for the screen."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from cds_engine import LOCAL_SERVERS, CdsError, Loading, Model, ModelPool, ModelSpec, events, source_of
from cds_tui.chat import Chat
from cds_tui.config.choices import ModelChoice, find_model_choices
from cds_tui.config.preferences import update_config
from cds_tui.screen.dialogs import Menu, MenuItem
from cds_tui.screen.home_view import HomeView


class ModelChooser:
    def __init__(self, home: HomeView, chat: Chat, on_change: Callable[[], None]) -> None:
        self._home, self._chat, self._on_change = home, chat, on_change
        self.loading: events.ModelLoading | None = None
        """Progress of the model that is loading in the background, if any."""
        self._is_chosen = chat.config.has_explicit_model
        self._default_spec = chat.config.settings.model
        self._prepared_spec: ModelSpec | None = None
        self._models: dict[ModelSpec, Model] = {}

    @property
    def _is_choice_pending(self) -> bool:
        # `/model NAME` always creates a new `ModelSpec`, so an identity check detects it.
        return not self._is_chosen and self._chat.state.turn is None and self._chat.settings.model is self._default_spec

    def get_display_name(self, spec: ModelSpec) -> str:
        if self._is_choice_pending:
            return "no model yet"
        return (self._models[spec].name if spec in self._models else spec.id).rpartition("/")[2]

    def start(self) -> None:
        """Initialize the welcome view and preload the model for a newly opened session."""
        self._home.welcome.show_examples()
        if self._is_choice_pending:
            self._home.run_worker(self._show_choices(), group="choices", exclusive=True)
        self.preload_model()
        self.warm_up_for_draft(self._home.composer.text)

    def confirm_choice(self, highlighted: ModelChoice | None) -> None:
        """On first launch, make `highlighted` the default model. Raises CdsError if it is None."""
        if self._is_choice_pending and not highlighted:
            raise CdsError("No model is selected. Press enter to use the highlighted model.")
        if self._is_choice_pending and highlighted:
            self._set_default_model(highlighted.name)

    def warm_up_for_draft(self, draft: str) -> None:
        if not self._is_choice_pending:
            self._chat.start_warmup(draft)

    def open_menu(self) -> None:
        self._home.run_worker(self._run_menu(), group="menu", exclusive=True)

    def preload_model(self, *, may_download: bool = False) -> None:
        spec = self._chat.settings.model
        if self._is_choice_pending or (spec == self._prepared_spec and not may_download):
            return
        self._prepared_spec = spec
        self._home.welcome.show_examples()
        if may_download or not self._chat.session.rejected_models:
            self._home.run_worker(self._prepare_model(spec, may_download), group="prepare", exclusive=True)

    async def _find_choices(self) -> list[ModelChoice]:
        servers = self._home.launch.servers
        choices = await find_model_choices(self._chat.config, LOCAL_SERVERS if servers is None else servers)
        return sorted(choices, key=lambda choice: choice.kind != "embedded")

    async def _show_choices(self) -> None:
        choices = await self._find_choices()
        if self._is_choice_pending:
            self._home.welcome.show_models(choices)

    async def _run_menu(self) -> None:
        items = [MenuItem(choice.name, choice.name, choice.detail) for choice in await self._find_choices()]
        current = self._chat.settings.model
        if not self._is_choice_pending and all(item.value != current.id for item in items):
            items.insert(
                0, MenuItem(current.id, current.id, f"in use at {current.api_base}" if current.api_base else "in use")
            )
        placeholder = "search, or type any model id, with its address if it has one"
        menu = Menu("Model", items, placeholder, current=current.id, allows_custom_value=True, notes_below=True)
        name = await self._home.app.push_screen_wait(menu)
        if name and (
            name != current.id or not current.api_base
        ):  # Selecting the current id again would discard its `api_base`.
            self._home.enqueue_job(lambda: self._switch_model(name))

    async def _switch_model(self, name: str) -> None:
        turn = self._chat.state.turn
        await self._chat.submit_line(f"/model {name}")
        self._is_chosen = True
        self.preload_model(may_download=True)
        if turn and turn.outcome and turn.outcome.status == "error":
            await self._chat.submit_line("/retry")

    def _set_default_model(self, name: str) -> None:
        self._chat.update_settings(model=self._chat.config.resolve_model(name))
        self._is_chosen = True
        self.preload_model(may_download=True)
        try:
            update_config(model=name)
        except CdsError as error:
            self._home.status_bars.show_message(f"{error} The selection applies until you quit.", is_error=True)

    async def _prepare_model(self, spec: ModelSpec, may_download: bool) -> None:
        try:
            await asyncio.to_thread(ModelPool().get, spec)  # Imports the transport off the event loop.
            model = self._models[spec] = self._chat.models.get(spec)
            if may_download or not _needs_download(spec):
                await model.prepare(self._report_loading)
        except Exception as error:
            if not self._chat.state.turn:  # Otherwise the run reports the error and offers a retry.
                self._home.status_bars.show_message(str(error), is_error=True)
        finally:
            self.loading = None
            self._on_change()

    def _report_loading(self, loading: Loading) -> None:
        if loading.notice:
            self._home.status_bars.show_message(loading.text)
        else:
            self.loading = events.ModelLoading(text=loading.text, fraction=loading.fraction)
        self._on_change()


def _needs_download(spec: ModelSpec) -> bool:
    if spec.id.partition("/")[0] != "local":
        return False
    source = source_of(spec.id)
    return not isinstance(source, Path) and not source.find_local_file()
