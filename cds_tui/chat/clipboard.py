"""Copy text with OSC 52, which works over SSH, and with the system clipboard. Neither works everywhere."""

import base64
import os

lazy import pyperclip


def build_copy_sequence(text: str) -> str:
    """Return the OSC 52 sequence that copies `text`, as Textual's `App.copy_to_clipboard` sends it."""
    return f"\x1b]52;c;{base64.b64encode(text.encode(errors='replace')).decode()}\a"


def copy_to_system(text: str) -> bool:
    """Copy with the platform's own command, if it has one. This blocks, so call it in a thread."""
    if "SSH_CONNECTION" in os.environ and "DISPLAY" not in os.environ:
        return False  # The system clipboard belongs to the remote host.
    try:
        pyperclip.copy(text)
    except pyperclip.PyperclipException, OSError:
        return False
    return True
