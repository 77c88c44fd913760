"""One session per chat. A client sends its whole history with each request, which must not be stored each time."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cds_engine import CdsError, Method, ModelPool, Session
from cds_tui.server.request import ChatRequest

MAX_INDEX_ENTRIES = 4096
MAX_TURNS_PER_SENT_TURN = 4
"""Bounds the file that a request reads, relative to the request, when a client keeps dropping turns."""


@dataclass(frozen=True)
class _Chat:
    path: Path
    file_size: int
    turn_count: int
    digests: dict[int, bytes]
    """The digest of each turn that is still in the conversation, by its index in the session."""


class ChatIndex:
    """Finds the session that a request continues, among those that this server process saved."""

    def __init__(self) -> None:
        self._chats: dict[bytes, _Chat] = {}

    def open_session(self, request: ChatRequest, models: ModelPool, methods: Mapping[str, Method]) -> Session:
        """Return a session whose conversation is exactly `request.history`."""
        digests = [_hash_turn(*turn) for turn in request.history]
        chat = self._pop_chat(digests) if request.store else None
        if chat and (matched := _match_prefix(chat, digests)):
            with suppress(CdsError, OSError):
                # If the size differs, the user has added to the session, and the client must not see that.
                if chat.path.stat().st_size == chat.file_size:
                    session = Session.open(chat.path, request.settings, models=models, methods=methods)
                    session.settings = request.settings
                    session.withdraw_turns(sorted(chat.digests.keys() - matched))
                    return _recall_turns(session, request.history[len(matched) :])
        session = Session(request.settings, models=models, methods=methods, save=request.store)
        return _recall_turns(session, request.history)

    def add_session(self, session: Session) -> None:
        """Index a closed session by its last two turns, since the next request may omit or alter the last one."""
        turns = session.state.turns
        digests = {
            index: _hash_turn(turn.question, turn.outcome.answer if turn.outcome else "")
            for index, turn in enumerate(turns)
            if not turn.replaced
        }
        if session.path:
            with suppress(OSError):
                chat = _Chat(session.path, session.path.stat().st_size, len(turns), digests)
                for digest in list(digests.values())[-2:]:
                    self._chats.pop(digest, None)  # Insertion order is the eviction order.
                    self._chats[digest] = chat
        while len(self._chats) > MAX_INDEX_ENTRIES:
            del self._chats[next(iter(self._chats))]

    def _pop_chat(self, digests: Sequence[bytes]) -> _Chat | None:
        chat = next((self._chats[digest] for digest in reversed(digests[-2:]) if digest in self._chats), None)
        if not chat or chat.turn_count > MAX_TURNS_PER_SENT_TURN * (len(digests) + 1):
            return None
        for digest in chat.digests.values():
            if self._chats.get(digest) is chat:
                del self._chats[digest]
        return chat


def _hash_turn(question: str, answer: str) -> bytes:
    return hashlib.sha256(json.dumps([question, answer]).encode()).digest()


def _match_prefix(chat: _Chat, digests: Sequence[bytes]) -> set[int]:
    """Return the indices of the turns of `chat` that, in order, form the longest prefix of `digests`."""
    matched: set[int] = set()
    for index, digest in chat.digests.items():
        if len(matched) < len(digests) and digest == digests[len(matched)]:
            matched.add(index)
    return matched


def _recall_turns(session: Session, turns: Sequence[tuple[str, str]]) -> Session:
    for question, answer in turns:
        session.recall(question, answer)
    return session
