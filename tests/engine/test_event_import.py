"""Reading TensorBoard event files as runs."""

import json
import struct
import tempfile
import tracemalloc
from pathlib import Path

import google_crc32c
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar, text

from training.core.errors import InputError
from training.remote.events import read_sources

RETURN = "charts/episodic_return"


def make_events(steps, value=1, tag=RETURN):
    return [Event(step=step, summary=scalar(tag, value)) for step in steps]


def write_file(directory, start_time, events):
    """Write an event file whose events are one second apart."""
    path = directory / f"events.out.tfevents.{start_time:05}.host"
    writer = RecordWriter(str(path))
    for wall_time, event in enumerate([Event(file_version="brain.Event:2"), *events], start=start_time):
        event.wall_time = wall_time
        writer.write(event.SerializeToString())
    writer.close()
    return path


def read_curves(directory, name="episode/return"):
    curves = []
    for source in read_sources(directory, "logs"):
        with source.open_reports() as file:
            reports = [json.loads(line) for line in file]
        assert source.get_last_report() == (reports[-1]["step"], reports[-1]["seconds"])
        assert source.has_report(source.get_last_report())
        curves.append({row["step"]: row["metrics"][name] for row in reports if name in row["metrics"]})
    return curves


def test_values_at_one_step_are_averaged(tmp_path):
    write_file(tmp_path, 0, [make_events([step], value)[0] for step in (8, 16) for value in (1, 2, 3, 14)])
    assert read_curves(tmp_path) == [{8: 5, 16: 5}]


@pytest.mark.parametrize("second_steps", [[100, 200, 300], [150, 250, 350, 450], [40, 90]])
@pytest.mark.parametrize("layout", ["consecutive files", "concurrent files", "one file"])
def test_two_trainings_in_one_directory_are_two_runs(tmp_path, second_steps, layout):
    first, second = make_events([100, 200, 300, 400], 500), make_events(second_steps, 10)
    if layout == "one file":
        write_file(tmp_path, 0, first + second)
    else:
        write_file(tmp_path, 0, first)
        write_file(tmp_path, 1 if layout == "concurrent files" else 100, second)
    assert read_curves(tmp_path) == [
        dict.fromkeys([100, 200, 300, 400], 500),
        dict.fromkeys(second_steps, 10),
    ]
    sources = list(read_sources(tmp_path, "logs"))
    assert [source.name for source in sources] == ["logs", "logs (2)"]
    assert len({source.read_identity()["key"] for source in sources}) == 2


@pytest.mark.parametrize("has_purge_step", [False, True])
@pytest.mark.parametrize("file_count", [1, 2])
def test_a_resume_supersedes_the_steps_after_its_checkpoint(tmp_path, has_purge_step, file_count):
    first = make_events(range(10, 101, 10), 500)
    purge = [Event(step=51, session_log=SessionLog(status=SessionLog.START))] * has_purge_step
    second = purge + make_events([55, 65, 75], 10)
    for index, events in enumerate([first, second] if file_count == 2 else [first + second]):
        write_file(tmp_path, 100 * index, events)
    assert read_curves(tmp_path) == [dict.fromkeys(range(10, 51, 10), 500) | dict.fromkeys([55, 65, 75], 10)]


def test_a_continuation_and_an_evaluation_writer_join_their_training(tmp_path):
    write_file(tmp_path, 0, make_events([0], tag="lr") + make_events([10, 20]))
    write_file(tmp_path, 1, make_events([0, 20], 7, "eval/mean_reward"))
    write_file(tmp_path, 100, make_events([0], tag="lr") + make_events([30]))
    assert read_curves(tmp_path) == [{10: 1, 20: 1, 30: 1}]
    assert read_curves(tmp_path, "evaluation/return") == [{0: 7, 20: 7}]


def test_out_of_order_steps_and_a_cycling_tag_are_no_restart(tmp_path):
    steps = [10, 20, 40, 30, 50, 70, 60, 80]
    epochs = make_events([0, 1, 2, 3], tag="loss")
    write_file(tmp_path, 0, [event for point in make_events(steps) for event in (*epochs, point)])
    assert read_curves(tmp_path) == [dict.fromkeys(steps, 1)]


def test_a_flipped_bit_is_skipped_with_a_warning(tmp_path, caplog):
    path = write_file(tmp_path, 0, make_events([1]) + make_events([2], 100) + make_events([3]))
    content = bytearray(path.read_bytes())
    content[content.index(struct.pack("<f", 100)) + 3] ^= 0x20
    path.write_bytes(content)
    assert read_curves(tmp_path) == [{1: 1, 3: 1}]
    assert f"{path}: skipped 1 damaged record" in caplog.text


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.floats(0, 1))
def test_no_damage_yields_a_wrong_value(flip_position, bit, truncate_position):
    with tempfile.TemporaryDirectory() as directory:
        path = write_file(Path(directory), 0, make_events(range(1, 9), 100))
        content = bytearray(path.read_bytes())
        content[12 + int(flip_position * (len(content) - 12))] ^= 1 << bit
        path.write_bytes(content[: int(truncate_position * len(content))])
        for curve in read_curves(Path(directory)):
            assert curve.items() <= dict.fromkeys(range(1, 9), 100).items()


def test_another_file_format_is_rejected(tmp_path):
    (tmp_path / "events.out.tfevents.csv").write_text("step,value\n1,100\n")
    with pytest.raises(InputError, match="not a TensorBoard event file"):
        read_curves(tmp_path)


def test_a_file_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorboardX.record_writer.crc32c", google_crc32c.value)  # its own is too slow
    write_file(tmp_path, 0, [Event(summary=text("log", "x" * 2**18))] * 64 + make_events([1]))
    tracemalloc.start()
    try:
        assert read_curves(tmp_path) == [{1: 1}]
        assert tracemalloc.get_traced_memory()[1] < 2**22  # a quarter of the file
    finally:
        tracemalloc.stop()
