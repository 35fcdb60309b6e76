"""Tables through `replay`, with commands and from day to day."""

import errno
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import monitor
from monitor.cli import app
from monitor.core.clock import DAY, HOUR, to_datetime
from monitor.core.commands import Acknowledge, Found, NothingFound, PlannedWork, Repaired, Setting, Switch
from monitor.core.errors import InputError
from monitor.core.runtime.atomic import replacing
from monitor.model.replaying import Replay, replay
from monitor.stream.tools.command_table import read_commands
from tests.stream.field import pressures, spikes, town
from tests.stream.toy import START, Toy

TOY = Toy()
COMMANDS = """\
time,command,anomaly,element,value,until,note
2025-03-01 12:00,acknowledge,s0,,,,
2025-03-02 09:00,Nothing found,s0,p1 p2,,,
2025-03-03 08:00,planned-work,,,,2025-03-03 20:00,flushing
2025-03-04 00:00,found,s0,p3,,,
2025-03-04 10:30,repaired,s0,,,,
"""


def table(readings, model=TOY):
    return pd.DataFrame(readings.values, pd.to_datetime(readings.times, unit="us", utc=True), model.site.names())


def week():
    readings = TOY.readings(7 * 24, step=HOUR, leaks=0)
    readings.values[5:83, 0] = readings.values[58:62, 1] = readings.values[100:, 2] = 9
    return readings


@pytest.fixture
def commands(tmp_path):
    (path := tmp_path / "commands.csv").write_text(COMMANDS)
    return path


def test_commands_take_effect_at_their_times(commands):
    events = list(replay(TOY, table(week()), commands=commands))
    assert [(e.stage, e.finding.candidates[0].element, (e.time - START) // HOUR) for e in events] == [
        ("raised", "s0", 5),
        ("updated", "s0", 11),
        ("updated", "s0", 32),
        ("updated", "s0", 71),
        ("cleared", "s0", 82),
        ("raised", "s2", 100),
    ]
    assert [(each.result, each.elements) for each in events[4].outcomes] == [
        ("nothing", ("p1", "p2")),
        ("found", ("p3",)),
    ]


@pytest.mark.filterwarnings("ignore:commands that are later", "ignore:no reading is later")
@pytest.mark.parametrize("overlap", [0, 30])
@pytest.mark.parametrize("table_every_day", [True, False])
def test_daily_files_give_the_events_of_one_long_replay(tmp_path, commands, overlap, table_every_day):
    readings, daily = week(), []
    for day in (0, 1, 2, 2, 3, 4, 5, 6):
        part = table(readings[max(0, 24 * day - overlap) : 24 * day + 24])
        daily += replay(TOY, part, commands=commands if table_every_day or not day else None, state=tmp_path / "state")
    assert daily == list(replay(TOY, table(readings), commands=commands))


def test_values_that_a_later_export_adds_are_used_once(tmp_path):
    readings, model, events = pressures(town(), 3 * 96), town(), []
    for day in (1, 2, 3):
        export = table(readings[: 96 * day], model).copy()
        export.iloc[96 * day - 40 :, :3] = np.nan if day < 3 else export.iloc[-40:, :3]
        events += (run := Replay(model, state=tmp_path / "state")).events(export)
    assert spikes(events) == spikes(model.detector().update(readings))
    assert run.status().statistics["values"] == readings.values.size


def test_a_refit_between_two_days_takes_over(tmp_path):
    readings, state = week(), tmp_path / "state"
    (raised,) = replay(TOY, table(readings[:24]), state=state)
    cleared, again = replay(replace(TOY, limit=6.0), table(readings[:48]), state=state)
    assert (cleared.subject, again.time) == (raised.subject, START + DAY)


def test_a_command_that_names_nothing_open_is_remarked_on_and_changes_nothing():
    noon = to_datetime(START + 12 * HOUR)
    with pytest.warns(UserWarning, match=r"(?s)2025-03-01T12:00:00Z was refused: no anomaly 's3'.* at s0"):
        events = list(replay(TOY, table(week()), commands=[(noon, Repaired("s3"))]))
    assert events == TOY.detector().update(week())


def test_a_state_is_not_spoiled_by_a_wrong_file_or_model_or_year(tmp_path):
    readings, state = week(), tmp_path / "state"
    list(replay(TOY, table(readings[:24]), state=state))
    before = state.read_bytes()
    with pytest.raises(InputError, match="is the state of /power/town"):
        replay(Toy("other"), table(readings), state=state)
    with pytest.raises(InputError, match="no value for any sensor"):
        replay(TOY, table(readings) * np.nan, state=state)
    readings.times[-1] += 60 * 365 * DAY
    with pytest.raises(InputError, match=r"2085.* is in the future"):
        list(replay(TOY, table(readings), state=state))
    assert state.read_bytes() == before
    state.write_bytes(before[:-1])
    with pytest.raises(InputError, match="damaged"):
        replay(TOY, table(week()), state=state)


def test_a_table_of_commands_is_read_as_a_spreadsheet_saves_it(tmp_path):
    lines = [
        "Time;Command;Subject;Pipes;Value;End",
        "13.03.2025 01:00;Acknowledge;p7;;;",
        "13.03.2025 01:00;nothing_found;p7;p7, p8;;",
        "13.03.2025 01:00;FOUND;p7;p9;;",
        "13.03.2025 01:00;set;;PRV 1;32,5;",
        "13.03.2025 01:00;close;;v2;;13.03.2025 03:00",
        "13.03.2025 01:00;planned work;;p1 p2;;13.03.2025 03:00",
    ]
    (path := tmp_path / "log.csv").write_text("\r\n".join(lines), "utf-8-sig")
    times, commands = zip(*read_commands(path, "Europe/Berlin"), strict=True)
    start = START + 12 * DAY
    assert set(times) == {start}
    assert commands == (
        Acknowledge("p7"),
        NothingFound("p7", ("p7", "p8")),
        Found("p7", "p9"),
        Setting("PRV 1", 32.5),
        Switch("v2", True, start, start + 2 * HOUR),
        PlannedWork(start, start + 2 * HOUR, "", ("p1", "p2")),
    )


def test_ids_that_pandas_took_for_numbers_are_ids_again():
    frame = pd.DataFrame({"time": "2025-03-01 08:00", "command": ["acknowledge", "resume"], "anomaly": [243, None]})
    assert read_commands(frame, "UTC")[0] == (START + 8 * HOUR, Acknowledge("243"))
    with pytest.raises(InputError, match=r"the day could be the month; write times as 2025-03-01 14:30$"):
        read_commands(frame.assign(time="01/03/2025 08:00"), "UTC")


def test_replay_says_what_it_could_not_use(tmp_path):
    state, later = tmp_path / "state", [(to_datetime(START + 30 * DAY), Repaired("s0"))]
    with pytest.warns(UserWarning, match="later than the last reading wait in the state: 1"):
        list(replay(TOY, table(week()), commands=later, state=state))
    with pytest.warns(UserWarning, match="no reading is later|commands that are later") as remarks:
        list(replay(TOY, table(week()), state=state))
    assert "no reading is later" in str(remarks[0].message)
    with pytest.raises(InputError, match="in a folder that exists"):
        replay(TOY, table(week()), state=tmp_path / "nowhere" / "state")


def test_all_faults_of_a_table_of_commands_are_listed():
    rows = [("fixed", "p1", ""), ("found", "p1", ""), ("set", "v1", "1,500"), ("planned-work", "", "")]
    with pytest.raises(InputError) as refusal:
        read_commands(
            pd.DataFrame(rows, columns=["command", "element", "value"]).assign(time="2025-03-01 08:00"), "UTC"
        )
    causes = "not one of", "takes ANOMALY ELEMENT", "not a number", "and an end"
    assert [cause in fault for cause, fault in zip(causes, refusal.value.faults, strict=True)] == [True] * 4


def test_the_command_line_goes_on_from_its_state(tmp_path, commands, monkeypatch):
    monkeypatch.setattr(monitor, "load", lambda _: TOY, raising=False)
    monkeypatch.setenv("MAINSIGHT_STATE", "s3://meant-for-a-worker")
    printed = []
    for part in (week()[:50], week()[40:]):
        table(part).to_csv(path := tmp_path / "export.csv", index_label="time")
        line = ["replay", "model", path, "--commands", commands, "--state", tmp_path / "state"]
        printed += CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False).stdout.splitlines()
    whole = replay(TOY, table(week()), commands=commands)
    assert [json.loads(line)["id"] for line in printed] == [event.id for event in whole]


def test_an_earlier_output_outlasts_a_full_disk(tmp_path):
    def write_half():
        with replacing(path) as draft:
            draft.write_text("la")
            raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(OSError, match=r"No space left on device: .*out\.csv"):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("row", "cause"), [(",acknowledge,s0,", "it has no time"), ("2025-03-01,repaired,s0,2025-03-02", "has no end")]
)
def test_a_command_needs_a_time_and_only_some_have_an_end(tmp_path, row, cause):
    (path := tmp_path / "log.csv").write_text("time,command,anomaly,until\n")
    assert read_commands(path, "UTC") == []
    path.write_text(f"time,command,anomaly,until\n{row}\n")
    with pytest.raises(InputError, match=cause):
        read_commands(path, "UTC")
