import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from cds_engine import DIMENSIONS, Profile, Progress, Round, Turn
from cds_tui.views import series
from cds_tui.views.chart import render_chart


def test_round_zero_is_the_profile(saved):
    turn = saved.state.turns[0]
    assert series.get_demand_series(turn)["quantitative"] == [(0, 4), (1, 3), (2, 0), (3, 0)]
    assert series.get_risk_series(turn)["contradiction"] == [(1, 0.4), (2, 0), (3, 0)]


@pytest.mark.parametrize("size", [(60, 14), (80, 22), (200, 50), (61, 29)])
def test_the_chart_fills_its_size_and_labels_every_series(saved, size):
    lines = render_chart(saved.state.turns[0], *size).plain.split("\n")
    assert ({cell_len(line) for line in lines}, len(lines)) == ({size[0]}, size[1])
    for entry in ("● quantitative", "■ logic", "● uncertainty", "■ contradiction", "▲ loop"):
        assert any(entry in line for line in lines)


def test_markers_are_positioned_by_value_and_do_not_overlap():
    scores = {"logical_reasoning": 5, "abstraction": 5}
    rounds = (Round(1, residual={"logical_reasoning": 0, "abstraction": 2}),)
    turn = Turn("?", profile=Profile(scores=scores, active=tuple(scores)), rounds=rounds)
    rows = {line[0]: line for line in render_chart(turn, 60, 15).plain.split("\n")}
    assert rows["5"].startswith("5 ┤●■")
    assert rows["2"].endswith("■")
    assert rows["0"].endswith("●")


def test_numeric_signals_are_plotted_with_escaped_names():
    turn = Turn("?", rounds=(Round(1, signals={"votes": 30, "[b]rate\x1b": 0.02, "arm": "restart"}),))
    assert [list(plot.lines) for plot in series.build_plots(turn)] == [["votes"], ["[b]rate\x1b"]]
    assert "[b]rate␛" in render_chart(turn, 60, 14).plain


def test_an_empty_turn_renders_a_placeholder_message():
    assert render_chart(Turn("?"), 80, 14).plain.startswith("Nothing to plot")


numbers = st.floats(allow_nan=False, allow_infinity=False)
round_fields = st.fixed_dictionaries(
    {
        "signals": st.dictionaries(st.text(max_size=40), numbers, max_size=20),
        "residual": st.dictionaries(st.sampled_from(list(DIMENSIONS)), st.floats(0, 5)),
        "progress": st.none() | st.just(Progress()),
    }
)


@given(st.lists(round_fields, max_size=6), st.integers(1, 130), st.integers(1, 60))
def test_any_turn_fits_any_size(rounds, width, height):
    turn = Turn("?", rounds=tuple(Round(number, **values) for number, values in enumerate(rounds, 1)))
    lines = render_chart(turn, width, height).plain.split("\n")
    assert len(lines) in (1, height)
    assert max(map(cell_len, lines)) <= width
    assert len(lines) == height or width < 60 or height < 14 or not series.build_plots(turn)
