"""The slash commands. Each is declared once, by the decorator on its handler.

The screen imports this before its first paint, so these modules import the engine lazily.
"""

from cds_tui.chat.commands import branching, general, sessions, steering

GROUPS = {module.GROUP.title: module.GROUP.commands for module in (steering, branching, general, sessions)}
COMMANDS = {command.name: command for commands in GROUPS.values() for command in commands}
