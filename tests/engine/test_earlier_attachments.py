"""A follow-up receives earlier attachments complete, or its result names them as truncated."""

from cds_engine import Attachment
from tests.scripted import ScriptedModel, create_scripted_session


def create_attachment(name, character_count):
    return Attachment(name=name, text=" ".join(f"{name}{index}" for index in range(character_count))[:character_count])


def create_model():
    model = ScriptedModel(work=["A long answer. " * 1000 + "End."])
    model.context_window = 16_384
    return model


async def test_other_messages_are_condensed_before_an_attachment():
    model, attachment = create_model(), create_attachment("a.txt", 42_000)
    async with create_scripted_session(model, method="direct") as session:
        await session.ask("Summarize.", [attachment])
        result = await session.ask("What is in the middle?")
    prompt = "".join(message.content for message in model.requests[-1].messages)
    assert attachment.text in prompt
    assert (prompt.count("A long answer.") < 1000, result.note, result.truncated_attachments) == (True, "", ())


async def test_the_oldest_attachment_is_truncated_and_named():
    model, attachments = create_model(), [create_attachment(name, 30_000) for name in ("a.txt", "b.txt")]
    async with create_scripted_session(model, method="direct") as session:
        for attachment in attachments:
            await session.ask("Summarize.", [attachment])
        result = await session.ask("Compare them.")
    assert any(attachments[1].text in message.content for message in model.requests[-1].messages)
    assert result.truncated_attachments == ("a.txt",)
    assert "a.txt" in result.note


async def test_a_document_in_a_recalled_question_is_named():
    async with create_scripted_session(create_model(), method="direct") as session:
        session.recall(create_attachment("a.txt", 90_000).text, "Noted.")
        result = await session.ask("What is in the middle?")
    assert "the text of question 1" in result.note
