"""Maps a file into memory without holding an fd. Before 3.13, Python's `mmap` holds one open."""

import ctypes
import mmap
import os
from contextlib import suppress
from ctypes import c_int, c_long, c_size_t, c_void_p

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
_libc.mmap.restype = c_void_p
_libc.munmap.argtypes = (c_void_p, c_size_t)
_FAILED = c_void_p(-1).value


class MappedFile:
    def __init__(self, path: str, content: bytes) -> None:
        """Replaces `path` with `content` in one step, and maps it as `view`. Raises OSError."""
        draft = f"{path}.new"
        try:
            fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
            try:
                # The file is written in full, as a store into a hole is SIGBUS on a full disk.
                if os.write(fd, content) < len(content):
                    raise OSError("the disk is full")
                self._inode = os.fstat(fd).st_ino
                os.replace(draft, path)
                access = mmap.PROT_READ | mmap.PROT_WRITE
                self._address = _libc.mmap(None, len(content), access, mmap.MAP_SHARED, fd, 0)
                if self._address == _FAILED:
                    raise OSError(ctypes.get_errno(), "cannot map it")
            finally:
                os.close(fd)
        except OSError:
            with suppress(OSError):
                os.unlink(draft)
            raise
        self._path = path
        self.view = memoryview((ctypes.c_char * len(content)).from_address(self._address)).cast("B")

    @property
    def is_in_place(self) -> bool:
        """True if the path still leads to the mapped file."""
        try:
            return os.stat(self._path).st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        size = len(self.view)
        self.view.release()
        _libc.munmap(self._address, size)
