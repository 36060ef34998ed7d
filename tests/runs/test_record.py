import pytest

from taskberth.errors import UsageError
from taskberth.runs import events
from taskberth.runs.record import Record, find_record, read_events
from taskberth.runs.tail import last_lines


def record(folder, run, *happenings):
    made = Record(folder, run)
    for event in happenings:
        made.add(event)
    made.close()
    return made.path


def test_a_killed_runs_record_reads_up_to_its_torn_line(tmp_path):
    happenings = [events.Started("r", "w"), events.CacheMiss("c", "t", ("why",), None)]
    path = record(tmp_path, "r", *happenings)
    with open(path, "ab") as file:
        file.write(b'{"time":1,"event":"added_later"}\n{"time":2,"event":"end')
    assert list(read_events(path)) == happenings


def test_a_record_from_a_later_release_is_refused(tmp_path):
    path = record(tmp_path, "r")
    path.write_text('{"version":2,"time":0}\n')
    with pytest.raises(UsageError, match="upgrade taskberth"):
        list(read_events(path))


def test_last_is_the_latest_even_within_one_second(tmp_path):
    record(tmp_path, "20270101-000000-ff")
    latest = record(tmp_path, "20270101-000000-aa")
    assert find_record(tmp_path, "last") == find_record(tmp_path, "-aa") == latest
    with pytest.raises(UsageError, match="2 runs match"):
        find_record(tmp_path, "2027")


def test_a_progress_bar_and_colours_do_not_hide_the_error_before_them(tmp_path):
    bar = b"".join(b"\r%d%%" % percent for percent in range(50))
    (tmp_path / "log").write_bytes(b"\x1b[1;31merror:\x1b[0m\tno genome\r\n" + bar + b"\r\n\n")
    assert last_lines(str(tmp_path / "log")) == ["error:  no genome", "49%"]
