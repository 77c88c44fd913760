import pytest

from benchmarks.crashes import measure_crash


@pytest.mark.parametrize("kill_time", [0, 1, 2.5])
def test_a_killed_process_resumes_to_its_answer_without_repeating_calls(kill_time):
    outcome = measure_crash(kill_time)
    assert (outcome.is_answered, outcome.repeated_count) == (True, 0)
