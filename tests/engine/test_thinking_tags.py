import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine.runtime.calls.thinking_tags import ThinkingSplitter
from tests.scripted import ScriptedModel, create_scripted_session

TAG_PAIRS = [
    ("<think>", "</think>"),
    ("<thought>", "</thought>"),
    ("<thinking>", "</thinking>"),
    ("<REASONING>", "</REASONING>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("<seed:think>", "</seed:think>"),
    ("◁think▷", "◁/think▷"),
]


async def get_thinking_and_text(reply, question="What is 6 * 7?"):
    async with create_scripted_session(ScriptedModel(work=[list(reply)]), method="direct") as session:
        await session.ask(question)
    call = session.state.turn.get_chunks()[0]
    return call.thought, call.text


@pytest.mark.parametrize(("opening_tag", "closing_tag"), TAG_PAIRS)
async def test_an_opening_thinking_block_is_separated(opening_tag, closing_tag):
    assert await get_thinking_and_text(f"\n{opening_tag}six sevens{closing_tag}\n\n42") == ("six sevens", "42")


@pytest.mark.parametrize(
    ("thinking", "separator"),
    [("six sevens\n", "</think>\n\n"), ("Six sevens.", "</think>"), ("```\n6 * 7\n```\n", "[/THINK]\n")],
)
async def test_thinking_that_the_chat_template_opened_is_separated(thinking, separator):
    assert await get_thinking_and_text(f"{thinking}{separator}42") == (thinking, "42")


@pytest.mark.parametrize(
    "reply",
    [
        "Use the <think>x</think> tag.",
        "It ends at `</think>`.",
        "The block ends with </think>\n\nThen comes the answer.",
        "Two tags exist.\n</think> closes the block.",
        "Example:\n```xml\n</think>\n\n42\n```\nThat is all.",
        "1. Example:\n   ~~~\n   Done.</think>\n\n   ~~~",
        "Example:\n\n    </think>\n\n42",
        "Example:\n<think>\nHm.\n</think>\n\n42",
        "<t",
        "[THINKING CAP] is a phrase.",
    ],
)
async def test_a_tag_in_prose_or_code_is_text(reply):
    assert await get_thinking_and_text(reply) == ("", reply)


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("Answer in <reasoning> and <answer> tags.", "<reasoning>6 * 7</reasoning><answer>42</answer>"),
        ("Which tag closes <think>?", "This one:\n</think>\n\nIt has a slash."),
    ],
)
async def test_a_tag_that_the_user_named_is_text(question, reply):
    assert await get_thinking_and_text(reply, question) == ("", reply)


@given(st.lists(st.sampled_from([*sum(TAG_PAIRS, ()), "<", "/", "think", ">", "a", " ", "\n"])), st.data())
def test_the_split_does_not_depend_on_chunk_boundaries(parts, data):
    def split_chunks(chunks):
        splitter = ThinkingSplitter()
        return ["".join(side) for side in zip(*map(splitter.feed, chunks), splitter.flush_buffer(), strict=True)]

    text = "".join(parts)
    offsets = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    chunks = [text[start:end] for start, end in zip([0, *offsets], [*offsets, len(text)], strict=True)]
    assert split_chunks(chunks) == split_chunks([text])
