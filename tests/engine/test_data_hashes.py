"""Data is identified by its whole content."""

import hashlib
import os
import shutil

import pytest

from training.checkpoints.changes import compare_records
from training.checkpoints.record import Data, Record
from training.run import data_hashes
from training.run.data_hashes import hash_data

SIZE = 3 * 2**20


@pytest.fixture
def large_file(tmp_path, monkeypatch):
    """The limits are lowered, so that 3 MB is both sampled and cached."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(data_hashes, "_UNSAMPLED_BYTES", 2**21)
    monkeypatch.setattr(data_hashes, "_MIN_CACHED_BYTES", 2**21)
    monkeypatch.setattr(data_hashes, "_MIN_CACHED_AGE_SECONDS", 0)
    (path := tmp_path / "prices.bin").write_bytes(bytes(SIZE))
    return path


def has_changed(before, after):
    return bool(compare_records(Record(data={"data": before}), Record(data={"data": after}), {}))


def overwrite_byte(path, offset):
    """The size and the modification time stay the same."""
    stat = path.stat()
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(b"1")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_an_identical_copy_is_no_change(large_file, tmp_path):
    before = hash_data(large_file, 1)
    shutil.copyfile(large_file, tmp_path / "copy").replace(large_file)
    os.utime(large_file, (0, 0))
    assert not has_changed(before, hash_data(large_file, 1))
    assert before.sha256 == hashlib.sha256(bytes(SIZE)).hexdigest()


def test_a_change_of_the_last_byte_counts_despite_the_cache(large_file):
    before = hash_data(large_file, 1)
    overwrite_byte(large_file, SIZE - 1)
    assert has_changed(before, hash_data(large_file, 1))


def test_unchanged_data_is_read_once(large_file, monkeypatch):
    expected = hash_data(large_file, 1)
    monkeypatch.delattr(data_hashes, "_hash_files")
    assert hash_data(large_file, 1) == expected


def test_a_stored_sampled_record_is_compared_by_its_sample_and_size(large_file):
    stored = Data(sha256=hashlib.sha256(bytes(2**20)).hexdigest(), size=SIZE, sampled_at=1)
    current = hash_data(large_file, 1)
    assert not has_changed(stored, current) and not has_changed(current, stored)
    assert not has_changed(stored, stored.model_copy(update={"sampled_at": 2}))
    assert has_changed(stored.model_copy(update={"size": SIZE - 1}), current)
    overwrite_byte(large_file, 0)
    assert has_changed(stored, hash_data(large_file, 1))


def test_every_file_of_a_directory_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(data_hashes, "_SAMPLE_ENTRIES", 2)
    for name in "abcd":
        (tmp_path / name).write_text("0")
    for name in "abcd":
        before = hash_data(tmp_path, 1)
        overwrite_byte(tmp_path / name, 0)
        assert has_changed(before, hash_data(tmp_path, 1))


def test_hashing_sends_heartbeats_so_that_a_run_does_not_show_as_stalled(large_file):
    heartbeats = []
    hash_data(large_file, 1, lambda: heartbeats.append(None))
    assert len(heartbeats) == 4  # 1 MB chunks: one of the sample, and three of the whole file
