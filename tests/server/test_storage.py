"""What the server writes to disk."""

import pytest

from cds_engine import CdsError, Hint, ModelPool, Session, find_session, list_sessions, load_session, sessions_folder
from tests.scripted import ScriptedModel
from tests.server.harness import build_user_message, start_server

PADDING = "x" * 5000
CLIENTS = {
    "appends": lambda history, turn: [*history, turn],
    "alters answers": lambda history, turn: [*history, (turn[0], f"{turn[1]} (edited)")],
    "keeps a window": lambda history, turn: [*history[-9:], turn],
    "regenerates": lambda history, turn: history if turn[0].startswith(("3", "7", "15")) else [*history, turn],
}


async def send_chat(server, history, question, **fields):
    messages = [
        message
        for asked, answer in history
        for message in (build_user_message(asked), {"role": "assistant", "content": answer})
    ]
    response = await server.post_completion(
        model="direct", messages=[*messages, build_user_message(question)], **fields
    )
    await server.log.get()
    assert response.status_code == 200, response.text
    return response.json()


def get_answer(reply):
    return reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_chat_takes_linear_space_and_the_model_sees_exactly_its_history(client):
    model, history, completion_ids, turn_count = ScriptedModel(), [], set(), 30
    async with start_server(model) as server:
        for index in range(turn_count):
            question = f"{index} {PADDING}"
            reply = await send_chat(server, history, question)
            sent = [message.content for message in model.requests[-1].messages if message.role != "system"]
            assert sent[:-1] == [text for turn in history for text in turn]
            assert load_session(reply["cds"]["session"]).state.turn.question == question
            completion_ids.add(reply["id"])
            history = CLIENTS[client](history, (question, get_answer(reply)))
    assert len(completion_ids) == turn_count
    assert sum(path.stat().st_size for path in sessions_folder().iterdir()) < 3 * turn_count * len(PADDING)
    with pytest.raises(CdsError, match="no saved sessions"):
        find_session("last")


async def test_a_client_does_not_see_what_the_user_added_to_its_session():
    model = ScriptedModel()
    async with start_server(model) as server:
        first = await send_chat(server, [], "First?")
        async with Session.open(first["cds"]["session"], models=ModelPool(model)) as session:
            session.send(Hint(text="a private hint"))
            await session.run
        second = await send_chat(server, [("First?", get_answer(first))], "Second?")
    assert second["cds"]["session"] != first["cds"]["session"]
    assert not any("private" in message.content for message in model.requests[-1].messages)


async def test_store_false_writes_nothing(home):
    async with start_server(ScriptedModel()) as server:
        await send_chat(server, [], "A secret?", store=False)
        assert not home.exists()
        first = await send_chat(server, [], "First?", store=True)
        second = await send_chat(server, [("First?", get_answer(first))], "A secret?", store=False)
    assert second["cds"]["session"] is None
    assert (len(list_sessions()), list_sessions("secret")) == (1, [])
