"""Format numbers and small values as plain text. Importing this does not load the engine."""

from collections.abc import Mapping, Sequence

lazy from cds_engine import DIMENSIONS, Attachment, ModelSpec, Progress, State, Usage


def format_count(number: int, noun: str) -> str:
    """`1 call`, `7 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_word_count(text: str) -> str:
    """Approximate, because it runs on every frame of a streaming reply."""
    return format_count(text.strip().count(" ") + text.strip().count("\n") + bool(text), "word")


def format_tokens(number: int) -> str:
    """`950`, `2.1k`, `1.3M`."""
    if number < 1000:
        return str(number)
    return f"{number / 1000:.1f}k" if number < 999_950 else f"{number / 1e6:.1f}M"


def format_duration(seconds: float) -> str:
    """`0.4 s`, `12 s`, `3 min 5 s`, `1 h 2 min`."""
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, remainder = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {remainder} s" if minutes else f"{remainder} s"


def format_cost(usage: Usage) -> str:
    """`$0.004`; `~$0.004` for an estimate; `cost unknown`."""
    if usage.cost is None:
        return "cost unknown"
    if usage.cost == 0:
        return "$0"
    if usage.cost < 0.0001:
        return "<$0.0001"
    decimals = 2 if usage.cost >= 0.1 else 3 if usage.cost >= 0.001 else 4
    return f"{'~' if usage.estimated else ''}${usage.cost:,.{decimals}f}"


def format_usage(usage: Usage) -> str:
    """`7 calls · 2.1k tokens · $0.004`, with `~` before estimates."""
    if not usage.calls:
        return "0 calls"  # The price is not known yet, so "$0" would be misleading.
    used = format_count(usage.tokens, "token") if usage.tokens < 1000 else f"{format_tokens(usage.tokens)} tokens"
    return f"{format_count(usage.calls, 'call')} · {'~' if usage.estimated else ''}{used} · {format_cost(usage)}"


def get_total_usage(state: State) -> Usage:
    """Sum the usage of every turn, including replaced ones."""
    return sum((turn.usage for turn in state.turns), Usage())


def format_model(spec: ModelSpec) -> str:
    return f"{spec.id} at {spec.api_base}" if spec.api_base else spec.id


def format_attachments(attachments: Sequence[Attachment]) -> str:
    """`notes.txt (1,204 characters), paper.pdf (…)`."""
    return ", ".join(f"{file.name} ({_format_size(file)})" for file in attachments)


def _format_size(file: Attachment) -> str:
    return f"{file.size:,} bytes, stored" if file.digest else format_count(len(file.text), "character")


def format_dimension(key: str) -> str:
    """Return the dimension's short name."""
    return DIMENSIONS.get(key, key)


def format_demand(levels: Mapping[str, float]) -> str:
    """`quantitative 4, logic 2.5`."""
    return ", ".join(f"{format_dimension(key)} {round(level, 1):g}" for key, level in levels.items())


def format_risks(progress: Progress) -> str:
    """`uncertainty 0.6, loop 0.0, contradiction 0.2`."""
    return (
        f"uncertainty {progress.uncertainty:.1f}, loop {progress.loop_risk:.1f}, "
        f"contradiction {progress.contradiction_risk:.1f}"
    )


def format_signals(signals: Mapping[str, float | str]) -> str:
    """A method's own metrics: `votes 3, arm restart`."""
    return ", ".join(f"{name} {v if isinstance(v, str) else f'{round(v, 2):g}'}" for name, v in signals.items())


def format_age(timestamp: float, now: float) -> str:
    """`just now`, `5 min ago`, `3 h ago`, `2 days ago`."""
    minutes = int(now - timestamp) // 60
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return f"{minutes // 60} h ago" if minutes < 24 * 60 else f"{format_count(minutes // (24 * 60), 'day')} ago"
