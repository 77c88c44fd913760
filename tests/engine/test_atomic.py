import errno
import os

import pytest

from cds_engine import write_atomically


def test_replacing_a_file_keeps_its_permissions_and_symlinks(tmp_path):
    target, symlink = tmp_path / "target", tmp_path / "symlink"
    write_atomically(target, b"old")
    target.chmod(0o600)
    symlink.symlink_to(target)
    write_atomically(symlink, "né\r\n")
    assert symlink.is_symlink()
    assert target.read_bytes() == b"n\xc3\xa9\r\n"
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_failed_write_leaves_the_old_content_and_no_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "file"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, "new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
