"""The seccomp allow-list, compiled to classic BPF."""

import errno
import struct
from typing import NamedTuple

# The AUDIT_ARCH value of each machine, in the order of the columns of SYSCALL_NUMBERS.
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
SYSCALL_NUMBERS: dict[str, tuple[int, int | None]] = {
    # Open file descriptors
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "pread64": (17, 67),
    "lseek": (8, 62),
    "close": (3, 57),
    "dup": (32, 23),
    "dup2": (33, None),
    "dup3": (292, 24),
    "pipe": (22, None),
    "pipe2": (293, 59),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "getdents64": (217, 61),
    # Paths
    "open": (2, None),
    "openat": (257, 56),
    "stat": (4, None),
    "lstat": (6, None),
    "fstat": (5, 80),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "getcwd": (79, 17),
    # Memory
    "brk": (12, 214),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "madvise": (28, 233),
    # Threads
    "clone": (56, 220),
    "futex": (202, 98),
    "set_robust_list": (273, 99),
    "rseq": (334, 293),
    "sched_yield": (24, 124),
    "sched_getaffinity": (204, 123),
    "exit": (60, 93),
    "exit_group": (231, 94),
    # Signals
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132),
    "restart_syscall": (219, 128),
    "kill": (62, 129),
    "tgkill": (234, 131),
    "alarm": (37, None),
    "setitimer": (38, 103),
    "pause": (34, None),
    # Time
    "clock_gettime": (228, 113),
    "clock_getres": (229, 114),
    "clock_nanosleep": (230, 115),
    "nanosleep": (35, 101),
    "gettimeofday": (96, 169),
    "times": (100, 153),
    # asyncio
    "poll": (7, None),
    "ppoll": (271, 73),
    "select": (23, None),
    "pselect6": (270, 72),
    "epoll_create1": (291, 20),
    "epoll_ctl": (233, 21),
    "epoll_wait": (232, None),
    "epoll_pwait": (281, 22),
    "socketpair": (53, 199),
    "getsockname": (51, 204),
    "sendto": (44, 206),
    "recvfrom": (45, 207),
    # Process information
    "getpid": (39, 172),
    "getppid": (110, 173),
    "gettid": (186, 178),
    "getuid": (102, 174),
    "geteuid": (107, 175),
    "getgid": (104, 176),
    "getegid": (108, 177),
    "getrusage": (98, 165),
    "prlimit64": (302, 261),
    "uname": (63, 160),
    "sysinfo": (99, 179),
    "getrandom": (318, 278),
}
_CLONE3 = 435
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _ERRNO, _KILL_PROCESS = 0x7FFF0000, 0x50000, 0x80000000


class Instruction(NamedTuple):
    opcode: int
    operand: int
    skip_if_true: int = 0
    skip_if_false: int = 0


class Condition(NamedTuple):
    """The argument at `argument_index`, after `mask`, must be one of `values`."""

    argument_index: int
    values: tuple[int, ...]
    mask: int = 0xFFFFFFFF


def _build_conditions(pid: int) -> dict[str, list[Condition]]:
    clone_thread, o_accmode, o_rdonly, o_wronly, o_trunc = 0x10000, 3, 0, 1, 0o1000
    # Before ABI 3, Landlock does not check O_TRUNC on a file that is opened without write access.
    open_flags = (o_rdonly, o_wronly, o_wronly | o_trunc)
    return {
        "open": [Condition(1, open_flags, o_accmode | o_trunc)],
        "openat": [Condition(2, open_flags, o_accmode | o_trunc)],
        "clone": [Condition(0, (clone_thread,), clone_thread)],
        "kill": [Condition(0, (pid,))],
        "tgkill": [Condition(0, (pid,))],
        "prlimit64": [Condition(0, (0,))],
        # F_DUPFD, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC. F_SETOWN could signal another process.
        "fcntl": [Condition(1, (0, 1, 2, 3, 4, 1030))],
        # TCGETS, TIOCGWINSZ, FIONBIO, FIONCLEX, FIOCLEX.
        "ioctl": [Condition(1, (0x5401, 0x5413, 0x5421, 0x5450, 0x5451))],
        # AF_UNIX and SOCK_STREAM. A datagram pair could send to any named socket.
        "socketpair": [Condition(0, (1,)), Condition(1, (1,), 0xF)],
    }


def build_filter(machine: str, pid: int) -> bytes:
    """Return the filter for process `pid`. `machine` is a key of ARCHITECTURES."""
    column, conditions = list(ARCHITECTURES).index(machine), _build_conditions(pid)
    deny = Instruction(_RETURN, _ERRNO | errno.EPERM)
    program = [
        Instruction(_LOAD, _ARCHITECTURE_OFFSET),
        Instruction(_JUMP_IF_EQUAL, ARCHITECTURES[machine], skip_if_true=1),
        Instruction(_RETURN, _KILL_PROCESS),
        Instruction(_LOAD, _NUMBER_OFFSET),
    ]
    for name, numbers in SYSCALL_NUMBERS.items():
        if (number := numbers[column]) is None:
            continue
        body = []
        for argument_index, values, mask in conditions.get(name, []):
            body += [Instruction(_LOAD, _ARGUMENTS_OFFSET + 8 * argument_index), Instruction(_AND, mask)]
            body += [Instruction(_JUMP_IF_EQUAL, value, len(values) - index) for index, value in enumerate(values)]
            body.append(deny)
        body.append(Instruction(_RETURN, _ALLOW))
        program += [Instruction(_JUMP_IF_EQUAL, number, skip_if_false=len(body)), *body]
    # ENOSYS makes libc fall back from a newer call, such as clone3, whose flags a filter cannot read.
    program += [Instruction(_JUMP_IF_AT_LEAST, _CLONE3, skip_if_true=1), deny]
    program.append(Instruction(_RETURN, _ERRNO | errno.ENOSYS))
    return b"".join(struct.pack("HBBI", opcode, true, false, operand) for opcode, operand, true, false in program)
