import asyncio

import pytest

from cds_engine.models.response_body import iter_batched_chunks


@pytest.mark.parametrize(
    ("read_count", "chunks_per_read", "expected_sleep_count"),
    [(50, 15, 0), (1050, 1, 10), (1001, 15, 901), (1000, 400, 0)],
    ids=["short", "one chunk per read", "high throughput", "backlog"],
)
async def test_reads_are_delayed_only_if_that_batches_chunks(
    read_count, chunks_per_read, expected_sleep_count, monkeypatch
):
    real_sleep, sleep_durations = asyncio.sleep, []
    sent = [b"%100d" % number for number in range(chunks_per_read)]

    async def read_socket():
        for _ in range(read_count):
            await real_sleep(0)
            for chunk in sent:
                yield chunk

    async def record_sleep(seconds):
        sleep_durations.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", record_sleep)
    assert [chunk async for chunk in iter_batched_chunks(read_socket())] == sent * read_count
    assert len(sleep_durations) == expected_sleep_count
