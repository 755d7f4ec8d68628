"""A process's environment on macOS, from a block laid out as xnu's `kern_exec.c` does it."""

import struct

import pytest

from mcptop.process.system import darwin

# libc wipes some of these values once it has read them.
KERNELS = b"pfz=0xfff\0MallocNanoZone=1\0stack_guard=\0ptr_munge=\0main_stack=\0th_port=0x103\0"


@pytest.mark.parametrize("padding", [0, 1, 7])
@pytest.mark.parametrize("variables", [[], [b"A=1", b"MallocNanoZone=0", b"B=pfz=1"]])
def test_the_kernels_own_strings_are_not_variables(variables, padding):
    environment = b"".join(variable + b"\0" for variable in variables)
    block = struct.pack("=i", 2) + b"/bin/x\0\0x\0pfz=2\0" + environment + bytes(padding) + KERNELS
    arguments, found = darwin.split_process_arguments(block)
    assert (arguments, list(filter(None, found))) == ([b"x", b"pfz=2"], variables)
