"""A file mapped into memory that holds no fd, where Python's `mmap` before 3.13 keeps one open."""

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
        """Replaces `path` in one step. Raises OSError."""
        draft = f"{path}.new"
        try:
            fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
            try:
                # Written out in full: on a full disk, a store into a hole would be SIGBUS.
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
        try:
            return os.stat(self._path).st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        size = len(self.view)
        self.view.release()
        _libc.munmap(self._address, size)
