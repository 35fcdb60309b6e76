"""What the console concludes from the topics, and what its server lets through."""

from dataclasses import replace
from datetime import timedelta
from unittest.mock import Mock

import pytest

from monitor import InputError
from monitor.core.clock import DAY, HOUR, MINUTE, to_datetime
from monitor.core.commands import Acknowledge
from monitor.core.reporting.events import Kind, SearchArea
from monitor.stream.wire.status import NetworkState, Work
from monitor.web.console.board import Board
from monitor.web.console.commands import Commands, origin_of
from monitor.web.console.history import Selection
from monitor.web.console.pages import Address, render
from monitor.web.console.readings import ReadingPlots
from monitor.web.view.network import NetworkView
from tests.stream.rig import until
from tests.web.rig import NOON, Console, ask, cleared, grid, raised, status, town, updated

TOWN = town()
EARLIER, LATER = to_datetime(NOON - HOUR), to_datetime(NOON + HOUR)
SINCE_EARLIER = "since 2025-07-01 13:00 CEST"


def board_with(*statuses):
    board = Board([TOWN])
    board.problem = None
    for each in statuses:
        board.take_status(each, NOON)
    return board


@pytest.mark.parametrize(
    ("changes", "level", "words"),
    [
        ({}, "good", "reading 60 s ago, 4 of 4 sensors"),
        ({"sensors_in_use": 3}, "limited", "3 of 4 sensors"),
        ({"sensors_in_use": 0}, "blind", "every sensor is faulty"),
        ({"sent": EARLIER}, "blind", SINCE_EARLIER),
        ({"state": NetworkState.NO_READINGS, "since": EARLIER}, "blind", SINCE_EARLIER),
        (
            {"state": NetworkState.NO_READINGS, "since": EARLIER, "sent": EARLIER + timedelta(minutes=9)},
            "blind",
            SINCE_EARLIER,
        ),
        *(({"state": state}, "blind", "since") for state in NetworkState if state != NetworkState.WATCHING),
        ({"planned_work": (Work(EARLIER, LATER, "", ()),)}, "paused", "until 2025-07-01 15:00 CEST"),
        ({"planned_work": (Work(EARLIER, LATER, "flushing", ("x",)),)}, "limited", "on x: flushing"),
        ({"planned_work": (Work(LATER, LATER + timedelta(hours=1), "", ()),)}, "good", "on the whole network"),
        ({"open_anomalies": 2}, "limited", "2 open anomalies that the events topic doesn't show"),
        ({"fingerprint": "refitted"}, "limited", "another model"),
    ],
)
def test_only_a_fresh_word_from_a_watching_worker_is_good(changes, level, words):
    (coverage,) = board_with(status(TOWN, NOON, **changes)).coverages(NOON + MINUTE)
    said = " ".join([coverage.brief, *coverage.remarks, *(value for _, value in coverage.facts)])
    assert coverage.level == level
    assert words in said.replace("\xa0", " ")
    assert coverage.is_monitored == (level in ("good", "limited"))


@pytest.mark.parametrize("changes", [{}, {"open_anomalies": 1}, {"state": NetworkState.FAILED}, {"sent": EARLIER}])
def test_the_page_gives_the_all_clear_only_if_nothing_can_be_hidden(changes):
    html = render(board_with(status(TOWN, **changes)), Address(), None, "", has_commands=False)
    assert ('id="all-clear"' in html, 'id="unsure"' in html) == (not changes, bool(changes))


def test_no_status_or_no_broker_is_never_good():
    assert [(c.level, c.brief) for c in board_with().coverages(NOON)] == [("blind", "no worker has reported")]
    board = board_with(status(TOWN, NOON))
    board.problem = "The broker does not answer"
    assert [coverage.is_monitored for coverage in board.coverages(NOON)] == [False]


def test_a_network_without_a_model_is_listed_until_it_is_long_gone_and_has_nothing_open():
    def listed(now):
        return [coverage.network.name for coverage in board.coverages(now)]

    board = board_with(status(grid(), NOON))
    assert (listed(NOON + DAY), listed(NOON + 8 * DAY)) == (["town", "grid"], ["town"])
    board.take_event(raised("outage", {"a-b": 1}), NOON)
    assert listed(NOON + 8 * DAY) == ["town", "grid"]


def test_an_anomaly_comes_back_whole_from_the_database_and_a_repeated_event_does_not_reopen_it():
    console, event = Console(), raised("leak", {"z": 1}, area=SearchArea(("z",), 10.0, 0.9), evidence={"a": [1, None]})
    console.hear(event, last := cleared(event), event)
    assert console.count(Selection()) == {"leak": 1}
    console.hear(event)
    assert (console.open_anomalies(), console.events_of(event.subject)) == ([], [event, last])


def test_an_anomaly_whose_first_events_were_compacted_away_claims_no_alarm_time():
    console, event = Console(), raised("leak", {"z": 1})
    console.hear(updated(event))
    assert [anomaly.raised for anomaly in (*console.open_anomalies(), console.anomaly(event.subject))] == [None, None]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(), ["a-b", "p12", "p1"]),
        (Selection(network="town"), ["p12", "p1"]),
        (Selection(state="open"), ["a-b", "p12"]),
        (Selection(state="cleared"), ["p1"]),
        (Selection(element="P1"), ["p1"]),
        (Selection(element="p7"), ["p12"]),
        (Selection(since=NOON + 2 * DAY), ["a-b", "p12"]),
        (Selection(since=NOON + MINUTE, until=NOON + 2 * MINUTE), ["p1"]),
    ],
)
def test_the_history_selects(selection, expected):
    console, first = Console(), raised("leak", {"p1": 1})
    second = raised("leak", {"p12": 1}, NOON + DAY, area=SearchArea(("p7",), 10, 0.9))
    console.hear(first, cleared(first), second, raised("outage", {"a-b": 1}, NOON + 3 * DAY))
    assert [anomaly.candidates[0].element.id for anomaly in console.select(selection, Kind, 10)] == expected
    assert sum(console.count(selection).values()) == len(expected)


def test_the_server_answers_only_to_local_names_and_names_a_bad_address():
    with (console := Console()).served():
        assert ask(console, "/", Host=f"localhost:{console.port}").status == 200
        assert ask(console, "/", Host="elsewhere.example").status == 421
        assert ask(console, "/?view=history&since=0001-01-01&until=9999-12-31&page=99").status == 200
        assert ask(console, "/?anomaly=none").status == 200
        assert b"$.since" in ask(console, "/?since=yesterday").read()
        with pytest.raises(InputError, match="choose another --port"), Console().served(port=console.port):
            pass


@pytest.mark.parametrize(
    ("allowed", "origin", "code"),
    [
        ({"from_own_address": True}, "own", 200),
        ({"from_own_address": True}, "https://elsewhere.example", 403),
        ({"from_own_address": True}, "http://127.0.0.1:1", 403),
        ({"from_own_address": True}, "null", 403),
        ({"from_own_address": True}, None, 403),
        ({"origins": [origin_of("HTTPS://Console.example:443/room/")]}, "https://console.example", 200),
        ({"origins": ["https://console.example"]}, "own", 403),
        (None, "own", 403),
    ],
)
def test_commands_are_taken_only_from_the_pages_own_address(allowed, origin, code):
    console, event, sent = Console(), raised("leak", {"z": 1}), []
    console.hear(event)
    with console.served(allowed and Commands(lambda _, command: sent.append(command), **allowed)) as url:
        headers = {"Origin": url.rstrip("/") if origin == "own" else origin} if origin else {}
        assert ask(console, "/commands", {"action": "acknowledge", "subject": event.subject}, **headers).status == code
        assert ask(console, "/").headers["X-Frame-Options"] == (allowed and "DENY")
    assert sent == [Acknowledge(event.subject)] * (code == 200)


def test_a_command_that_makes_no_sense_is_not_sent():
    console, event, sent = Console(), raised("leak", {"z": 1}), []
    console.hear(event, cleared(over := replace(event, subject="over")))
    with console.served(Commands(lambda _, command: sent.append(command), from_own_address=True)) as url:
        forms = [("found", event), ("explode", event), ("acknowledge", over)]
        answers = [ask(console, "/commands", {"action": a, "subject": e.subject}, Origin=url[:-1]) for a, e in forms]
    assert ([answer.status for answer in answers], sent) == ([422, 422, 409], [])
    with pytest.raises(InputError, match="not the address of a page"):
        origin_of("console.example")


def test_pages_are_shown_when_there_is_nothing_to_show():
    with (console := Console()).served():
        assert ask(console, "/?find=no+such+pipe").status == 200
        assert ask(console, "/drawing?network=elsewhere").status == 404
    assert "<html" in render(Board([]), Address(view="history"), None, "", has_commands=False)
    (coverage,) = board_with(status(TOWN, NOON, last_reading=None)).coverages(NOON)
    assert ("Last reading", "none yet") in coverage.facts


def test_a_setting_must_be_a_number_and_a_silent_worker_is_told_from_a_refusal():
    def unanswered(*_):
        raise TimeoutError("no worker answered")

    console, event = Console(), raised("leak", {"z": 1})
    console.hear(event)
    with console.served(Commands(unanswered, from_own_address=True)) as url:
        form = {"action": "setting", "subject": event.subject, "elements": "P1"}
        answers = [ask(console, "/commands", form | {"value": value}, Origin=url[:-1]) for value in ("high", "3")]
        assert b"no worker answered" in answers[1].read()
    assert [answer.status for answer in answers] == [422, 504]


@pytest.mark.parametrize(("error", "remark"), [(InputError("it is away"), "it is away"), (KeyError(), "log says why")])
def test_a_plot_that_fails_says_so_and_the_next_is_tried(monkeypatch, error, remark):
    monkeypatch.setattr("monitor.web.console.readings.replay_broker", Mock(side_effect=error))
    plots = ReadingPlots(None)
    for event in (raised("leak", {"z": 1}), raised("leak", {"x": 1})):
        until(lambda event=event: remark in plots.of([event], TOWN).remark, remark, 5)
    assert "start the console with the model" in plots.of([event], NetworkView.without_model("/water/town")).remark


def test_an_event_is_news_only_once_and_an_unknown_subject_has_no_anomaly():
    board, event = board_with(), raised("leak", {"z": 1})
    assert board.anomaly(event.subject) is None
    assert [board.take_event(event, NOON) for _ in range(2)] == [True, False]


def test_an_event_alone_puts_its_network_on_the_page_but_an_incident_has_none_of_its_own():
    board = board_with()
    for event in (raised("outage", {"a-b": 1}), raised("incident", {"town/P1": 1})):
        board.take_event(event, NOON)
    assert [coverage.network.name for coverage in board.coverages(NOON)] == ["town", "grid"]


def test_an_anomaly_that_the_worker_has_yet_to_count_is_not_said_to_be_missing():
    board = board_with(status(TOWN, NOON, open_anomalies=0))
    board.take_event(raised("leak", {"z": 1}), NOON)
    assert [(coverage.level, coverage.unseen) for coverage in board.coverages(NOON + MINUTE)] == [("good", 0)]
