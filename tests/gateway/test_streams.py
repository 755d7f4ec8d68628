"""Writing to a host's stderr."""

import errno
import os
from unittest import mock

from mcptop.pipes.streams import StderrWriter


async def test_a_log_file_is_written_again_once_its_disk_has_room(tmp_path):
    log = tmp_path / "log"
    writer = StderrWriter(os.open(log, os.O_WRONLY | os.O_CREAT))
    with mock.patch("os.write", side_effect=OSError(errno.ENOSPC, "full")):
        writer.write(b"lost\n")
    writer.write(b"kept\n")
    writer.close()
    assert log.read_bytes() == b"kept\n"
