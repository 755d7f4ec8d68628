"""Records what the next supervisor must know about a stdio connection, even after SIGKILL.

That is the id of each request that has no answer yet, and whether a line is half read or half
written. No payload is stored. The checkpoint is a small file mapped into memory, so updating it
costs no system call:

    10 4711:1234:boot       a line is half written; none is half read; the shim's identity
    +0 17                   request 17 is open, and in no batch
    -0 16                   a free slot
    +3 "a"                  request "a" of the third batch is open

A slot is filled first and marked `+` last, so a kill at any moment leaves a file that is true. If
the file cannot be made, as on a full disk, the checkpoint lives in memory. While a request is open,
a missing file is made again within a second. Later releases read this format, so only add to it.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress

from mcptop import home
from mcptop.gateway.jsonrpc.framing import Cut
from mcptop.gateway.stdio.mapped_file import MappedFile
from mcptop.process.system.identity import is_alive

FIRST_SIZE = 4096
SMALLEST_SLOT = 16
MAX_ID = 1000
"""An id of more bytes than this is not recorded."""
CHECK_INTERVAL = 1.0
UNKNOWN_SHIM_AGE = 86400.0
"""A file that names no shim, as for a shim in another PID namespace, is swept at this age."""

_OPEN, _FREE, _ZERO = b"+-0"
_WRITING, _READING = 0, 1


def sweep(folder: str) -> None:
    """Removes the checkpoints of shims that have gone."""
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(OSError):
                if _is_stale(path := os.path.join(folder, name)):
                    os.unlink(path)


def _is_stale(path: str) -> bool:
    with open(path, "rb") as file:
        shim = file.readline(256)[3:].strip()
    if not shim:
        return time.time() - os.stat(path).st_mtime > UNKNOWN_SHIM_AGE
    try:
        return not is_alive(shim.decode())
    except (ValueError, OverflowError):
        return True


class Checkpoint:
    def __init__(self, path: str | None = None, shim: str | None = None) -> None:
        header = f"00 {shim or ''}\n".encode()
        self._path = path
        self._file: MappedFile | None = None
        self._bytes: bytearray | memoryview = bytearray(header)
        self._end = len(header)
        self.slots: dict[Hashable, tuple[int, bytes]] = {}
        """The offset and the text of each open request's slot."""
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        """The offsets of the free slots, by size."""
        self._timer: asyncio.TimerHandle | None = None
        self._is_live = False

    def load(self) -> list[tuple[bytes, int]]:
        """Reads the last supervisor's file. Returns the id and the batch of each open request."""
        content = b""
        if self._path is not None:
            with suppress(OSError), open(self._path, "rb") as file:
                content = file.read()
        header, *slots = content.split(b"\n")
        with suppress(ValueError):
            self.mark_reading(Cut(int(header[_READING : _READING + 1])))
            self.mark_writing(header.startswith(b"1"))
        requests = []
        for slot in slots:
            batch, _, id = slot[1:].partition(b" ")
            if slot.startswith(b"+"):
                with suppress(ValueError):
                    requests.append((id.strip(), int(batch)))
        return requests

    def go_live(self) -> None:
        """Replaces the last supervisor's file, which has been left alone until now."""
        self._is_live = True
        self._save()

    @property
    def is_writing(self) -> bool:
        return self._bytes[_WRITING] != _ZERO

    @property
    def cut(self) -> Cut:
        return Cut(self._bytes[_READING] - _ZERO)

    def mark_writing(self, is_half_written: bool) -> None:
        self._bytes[_WRITING] = _ZERO + is_half_written

    def mark_reading(self, cut: Cut) -> None:
        self._bytes[_READING] = _ZERO + cut

    def open(self, key: Hashable, id: bytes, batch: int = 0) -> None:
        """Records a request as open. A slot's size is a power of two, so that it can be reused."""
        if len(id) <= MAX_ID:
            text = b"%d %s" % (batch, id)
            size = max(SMALLEST_SLOT, 1 << (len(text) + 1).bit_length())
            self.put(key, text.ljust(size - 2) + b"\n")

    def put(self, key: Hashable, text: bytes) -> None:
        """Fills a slot with `text`, unless the request is open. This undoes a `close`."""
        if key in self.slots:
            return
        size, content = len(text) + 1, self._bytes
        if free := self._free[size]:
            offset = free.pop()
        else:
            offset, content = self._add_slot(size), self._bytes
        content[offset + 1 : offset + size] = text
        content[offset] = _OPEN
        self.slots[key] = (offset, text)
        if self._timer is None and self._is_live:
            self._check_file()

    def close(self, key: Hashable) -> bytes | None:
        """Frees a request's slot, and returns its text, or None if the request was not open."""
        if key not in self.slots:
            return None
        offset, text = self.slots.pop(key)
        self._bytes[offset] = _FREE
        self._free[len(text) + 1].append(offset)
        return text

    def id_of(self, key: Hashable) -> bytes | None:
        return self.slots[key][1].partition(b" ")[2].strip() if key in self.slots else None

    def detach(self, *, keep_file: bool) -> None:
        """Unmaps the file. With `keep_file`, the file stays for the next supervisor."""
        if self._timer is not None:
            self._timer.cancel()
        if keep_file and self._is_live and self._is_file_missing():
            self._save()
        self._is_live = False
        self._unmap()
        if not keep_file:
            self._unlink()

    def _add_slot(self, size: int) -> int:
        offset, self._end = self._end, self._end + size
        if self._end > len(self._bytes):
            self._unmap()
            self._bytes = bytearray(self._bytes).ljust(_size_for(self._end), b"\0")
            if self._is_live:
                self._save()
        return offset

    def _is_file_missing(self) -> bool:
        return self._file is None or not self._file.is_in_place

    def _check_file(self) -> None:
        self._timer = None
        if self.slots:
            if self._is_file_missing():
                self._save()
            self._timer = asyncio.get_running_loop().call_later(CHECK_INTERVAL, self._check_file)

    def _save(self) -> None:
        if self._path is None:
            return
        self._unmap()
        try:
            folder = os.path.dirname(self._path)
            if not os.path.isdir(folder):
                home.make_private(os.path.dirname(folder))
                home.make_private(folder)
            content = bytes(self._bytes).ljust(_size_for(self._end), b"\0")
            self._file = MappedFile(self._path, content)
        except OSError:
            # A file that is no longer updated would have a request answered twice.
            self._unlink()
        else:
            self._bytes = self._file.view

    def _unmap(self) -> None:
        if self._file is not None:
            self._bytes = bytearray(self._bytes)
            self._file.close()
            self._file = None

    def _unlink(self) -> None:
        if self._path is not None:
            with suppress(OSError):
                os.unlink(self._path)


def _size_for(used: int) -> int:
    return max(FIRST_SIZE, 1 << (used - 1).bit_length())
