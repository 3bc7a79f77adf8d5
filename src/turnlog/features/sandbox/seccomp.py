"""The sandbox's seccomp filter, as classic BPF. It blocks system calls that escape the namespaces or the limits."""

import errno
import struct
from socket import AF_INET, AF_INET6, AF_UNIX

# The value that names each architecture in <linux/audit.h>, and its column below.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

_SOCKET = (41, 198)
_AF_NETLINK = 16
_REFUSED = {
    # The server's keyring is inherited.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # These hold memory that belongs to no process.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # It allocates disk space faster than polling can detect. The C library falls back to writing.
    "fallocate": (285, 47),
    # These expose much of the kernel, and are rarely needed. io_uring also makes calls that no filter sees.
    "io_uring_setup": (425, 425),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32_CALLS = 0x40000000


def program(machine: str) -> bytes:
    architecture, column = MACHINES[machine]
    steps = [
        _step(_LOAD, _ARCHITECTURE),
        _step(_IF_EQUAL, architecture, skip_if_so=1),
        _step(_RETURN, _FAIL | errno.ENOSYS),
        _step(_LOAD, _NUMBER),
        _return_if(_IF_AT_LEAST, _X32_CALLS, _FAIL | errno.ENOSYS),
    ]
    for name, numbers in _REFUSED.items():
        code = errno.EOPNOTSUPP if name == "fallocate" else errno.ENOSYS
        steps.append(_return_if(_IF_EQUAL, numbers[column], _FAIL | code))
    # Only families that a network namespace confines. A virtual machine's socket to its host is not one.
    steps += [
        _step(_IF_EQUAL, _SOCKET[column], skip_if_so=1),
        _step(_RETURN, _ALLOW),
        _step(_LOAD, _FIRST_ARGUMENT),
        *(_return_if(_IF_EQUAL, family, _ALLOW) for family in (AF_UNIX, AF_INET, AF_INET6, _AF_NETLINK)),
        _step(_RETURN, _FAIL | errno.EAFNOSUPPORT),
    ]
    return b"".join(steps)


def _return_if(test: int, value: int, verdict: int) -> bytes:
    return _step(test, value, skip_if_not=1) + _step(_RETURN, verdict)


def _step(operation: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip_if_so, skip_if_not, value)
