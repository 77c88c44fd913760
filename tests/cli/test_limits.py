"""Oversized input is rejected with a clear error, by a process whose memory limit is too low to load it."""

import resource
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest

from tests.cli.conftest import ANSWER
from tests.cli.oversized_inputs import DEEPLY_NESTED_JSON, OVERSIZED_INPUTS
from tests.fake_servers import Reply
from tests.scripted import Script

MEMORY_LIMIT = 150 * 2**20
CPU_SECONDS_LIMIT = 20


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS_LIMIT, CPU_SECONDS_LIMIT))


@pytest.mark.parametrize("case", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected(case, server, launch_cds):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        oversized_input = OVERSIZED_INPUTS[case](server)
        with Path(oversized_input.stdin).open("rb") as stdin:
            process = launch_cds(*oversized_input.arguments, stdin=stdin, preexec_fn=set_resource_limits)
            output = "".join(process.communicate())
    assert (process.returncode, oversized_input.expected_error in output) == (1, True), output


@pytest.mark.parametrize("reply", [DEEPLY_NESTED_JSON, '{"a":' * 5000, "[" * 25_000], ids=["huge", "objects", "lists"])
def test_deeply_nested_json_in_a_reply_falls_back_to_a_default(reply, server, launch_cds):
    server.script = Script(open=[Reply([reply])], again=[Reply([reply])])
    process = launch_cds("ask", "--max-cost", "none", "What is 6 * 7?", preexec_fn=set_resource_limits)
    answer, progress = process.communicate()
    assert (answer, "a default value was used" in progress) == (ANSWER + "\n", True)
