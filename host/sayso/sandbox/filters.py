"""The system calls that workers and programs may make, compiled to seccomp filters.

Both filters are allow-lists. Anything else fails with EPERM, or with ENOSYS where a library would then fall back on a
call that we can judge. Landlock decides which files a call may touch; what it does not cover is decided here.
"""

import errno
import fcntl
import os
import socket
import termios
from collections.abc import Iterable, Iterator
from functools import cache

import pyseccomp
from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, NE, NOTIFY, Arg

from sayso.sandbox.network import Network
from sayso_worker import linux, moves, sockets
from sayso_worker.confine import OWN_PID
from sayso_worker.line import UNSUPERVISED

_EVERYONE = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek sendfile copy_file_range splice
    close close_range dup dup2 dup3 pipe pipe2 flock fsync fdatasync sync_file_range ftruncate fadvise64 readahead
    creat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir umask
    mkdir mkdirat rmdir unlink unlinkat symlink symlinkat
    brk mmap mremap munmap mprotect madvise msync mincore membarrier mbind get_mempolicy
    futex set_robust_list set_tid_address rseq arch_prctl restart_syscall exit exit_group
    sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_min sched_get_priority_max
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack pause
    time times gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep alarm getitimer setitimer
    timerfd_create timerfd_settime timerfd_gettime eventfd eventfd2 signalfd signalfd4
    select pselect6 poll ppoll epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    recvfrom recvmsg shutdown getsockname getpeername getsockopt
    getpid getppid gettid getpgrp getuid geteuid getresuid getgid getegid getresgid getgroups
    getrlimit getrusage getpriority getcpu getrandom uname sysinfo
"""
# The set*id calls can only name the ids that the process already has. make and posix_spawn call them.
_PROGRAMS = """
    fork vfork execve execveat wait4 waitid pidfd_open getpgid getsid capget setrlimit
    setuid setgid setreuid setregid setresuid setresgid sched_getattr ioprio_get
    mknod mknodat fallocate tee sync syncfs mlock munlock pkey_alloc pkey_free pkey_mprotect
    fgetxattr flistxattr
    inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete recvmmsg
    landlock_create_ruleset landlock_add_rule landlock_restrict_self
"""
# Landlock does not cover attributes, so a program reads them only from a file that it could open.
_XATTRS = """
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
    getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
"""
# The supervisor answers these: see sayso_worker.broker.
_METADATA = "chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utime utimes futimesat utimensat"
_MOVES = " ".join(moves.CALLS)
_GROUPS = "setsid setpgid"
_SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_SCHEDULING = "sched_setaffinity sched_setscheduler sched_setparam prlimit64"

# Every call from Linux 5.1 on, among them clone3, openat2 and io_uring, whose arguments a filter cannot read.
_RECENT = range(424, 512)
_UNNAMED = {"fchmodat2": 452}  # Too new for libseccomp 2.5.

_IOCTLS = ("TCGETS", "TIOCGWINSZ", "TIOCGPGRP", "FIONREAD", "FIONBIO", "FIOCLEX", "FIONCLEX")
_TCGETS2 = 0x802C542A
# FICLONE, FICLONERANGE and FS_IOC_FIEMAP. Whoever copies a file tries these first, and may give up after EPERM.
_COPYING_IOCTLS = (0x40049409, 0x4020940D, 0xC020660B)
# SIOCGIFNAME, SIOCGIFCONF, SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFHWADDR and SIOCGIFINDEX
_INTERFACE_IOCTLS = (0x8910, 0x8912, 0x8913, 0x8921, 0x8927, 0x8933)
# Not F_SETOWN, which has the kernel signal another process, or F_SETLEASE, which stalls one.
_FCNTLS = """
    F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETPIPE_SZ
    F_GETLK F_SETLK F_SETLKW F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW
"""
# Thread names and names of memory areas. A worker cannot clear the signal that ties it to the host.
_PRCTLS = (15, 16, 0x53564D41)
# The parent-death signal, queries of dumpable and capabilities, timer slack, subreaper, no_new_privs, huge pages, auxv.
_PROGRAM_PRCTLS = (1, 2, 3, 21, 23, 29, 30, 36, 37, 38, 39, 41, 42, 0x41555856)
_SET_DUMPABLE = 4
_FASTOPEN_CONNECT = 30
_CLONE_THREAD = 0x00010000
_CLONE_NAMESPACES = 0x7E020000
_NEW_LISTENER = 1 << 3
_PRETEND = ERRNO(0)  # The call succeeds, and does nothing.


@cache
def for_workers(abi: int, with_sockets: bool = False, with_programs: bool = False) -> bytes:
    """Threads but no processes, no changes of mode, owner or time, and signals to itself alone."""
    rules = _Filter(abi)
    if with_sockets:
        # A worker can pass the host a socket. If that lingered, it would hold up the host as it was discarded.
        rules.supervise_sockets(socket.SO_LINGER)
    else:
        rules.add(ALLOW, "sendto sendmsg" if with_programs else "sendto")
    rules.add(ALLOW, "clone", Arg(0, MASKED_EQ, _CLONE_THREAD | _CLONE_NAMESPACES, _CLONE_THREAD))
    rules.add(ALLOW, _MOVES)
    rules.add(ALLOW, "kill tgkill", _is(0, OWN_PID))
    rules.add(_PRETEND, "sched_setaffinity")  # OpenMP gives up if it cannot bind its threads to processors.
    rules.add(ERRNO(errno.EOPNOTSUPP), "fallocate")  # glibc then writes zeros.
    return rules.compile()


@cache
def for_programs(abi: int, network: Network) -> bytes:
    """Processes too, with modes, owners and times left to the supervisor."""
    rules = _Filter(abi)
    rules.add(ALLOW, _PROGRAMS)
    rules.add(NOTIFY, _brokered_names(abi))
    rules.add(ALLOW, "clone", Arg(0, MASKED_EQ, _CLONE_NAMESPACES, 0))
    rules.add(ALLOW, "seccomp", Arg(1, MASKED_EQ, _NEW_LISTENER, 0))
    # 0 is the caller. glibc names a thread by its id, and only the supervisor can tell whose that is.
    rules.add(ALLOW, _SCHEDULING, _is(0, 0))
    rules.add(NOTIFY, _SCHEDULING, Arg(0, NE, 0))
    rules.add(ALLOW, "setpriority", _is(0, os.PRIO_PROCESS), _is(1, 0))
    rules.add(NOTIFY, "setpriority", _is(0, os.PRIO_PROCESS), Arg(1, NE, 0))
    rules.allow_values("prctl", 0, _PROGRAM_PRCTLS)
    # It would close the program's memory to the supervisor. There are no core dumps or debuggers to keep out here.
    rules.add(_PRETEND, "prctl", _is(0, _SET_DUMPABLE))
    rules.add(_PRETEND, "ioprio_set")  # Otherwise `ionice` does not run its command.
    rules.allow_values("fcntl", 1, [fcntl.F_SETPIPE_SZ])
    if abi >= linux.MOVE_ABI:
        rules.add(ALLOW, _MOVES)
    if abi >= linux.SIGNAL_ABI:
        rules.add(ALLOW, f"{_SIGNALS} pidfd_send_signal")
    if network is Network.GATEWAY:
        rules.supervise_sockets()
    elif network is Network.AS_CLIENT:  # It can pass its worker a socket, and the worker the host.
        rules.supervise_sockets(socket.SO_LINGER)
    else:
        rules.add(ALLOW, "sendto sendmsg sendmmsg setsockopt")
    if network is not Network.NOTHING:
        rules.add(ALLOW, "accept accept4")
        rules.allow_values("ioctl", 1, _INTERFACE_IOCTLS)
        # To list the machine's addresses, as /proc/net does. Changing anything there takes a capability.
        rules.add(ALLOW, "socket", _is(0, socket.AF_NETLINK), _is(2, socket.NETLINK_ROUTE))
    if network in (Network.EVERYTHING, Network.EVERYTHING_AND_SERVES):
        rules.add(ALLOW, "connect bind")
        rules.add(ALLOW if network is Network.EVERYTHING else NOTIFY, "listen")
        for family in (socket.AF_INET, socket.AF_INET6):
            for protocol in (0, socket.IPPROTO_TCP, socket.IPPROTO_UDP):
                rules.add(ALLOW, "socket", _is(0, family), _is(2, protocol))
    return rules.compile()


@cache
def brokered(abi: int) -> dict[int, str]:
    """The calls that the supervisor answers for a program, by their numbers on this processor."""
    return _numbers(f"{_brokered_names(abi)} {_SCHEDULING} setpriority") | socket_calls()


@cache
def socket_calls() -> dict[int, str]:
    """The calls that `sayso_worker.sockets` answers."""
    return _numbers(" ".join(sockets.CALLS))


def _brokered_names(abi: int) -> str:
    gaps = [calls for calls, since in ((_MOVES, linux.MOVE_ABI), (_SIGNALS, linux.SIGNAL_ABI)) if abi < since]
    return " ".join([_METADATA, _GROUPS, *gaps])


class _Filter:
    """A filter that starts with what workers and programs share."""

    def __init__(self, abi: int) -> None:
        self._filter = pyseccomp.SyscallFilter(ERRNO(errno.EPERM))
        self._filter.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
        self._filter.set_attr(pyseccomp.Attr.CTL_OPTIMIZE, 2)  # A binary tree, which the kernel also loads faster.
        self._decided: set[int] = set()
        self.add(ALLOW, _EVERYONE)
        self.add(ALLOW, "prlimit64", _is(0, 0))
        self.allow_values("ioctl", 1, [_TCGETS2, *(getattr(termios, name) for name in _IOCTLS)])
        for request in _COPYING_IOCTLS:
            self.add(ERRNO(errno.EOPNOTSUPP), "ioctl", _is(1, request))
        self.allow_values("fcntl", 1, [getattr(fcntl, name) for name in _FCNTLS.split()])
        self.allow_values("prctl", 0, _PRCTLS)
        # A datagram pair could be pointed at any Unix socket. These two kinds stay connected to each other.
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            self.add(ALLOW, "socketpair", _is(0, socket.AF_UNIX), Arg(1, MASKED_EQ, 0xF, kind))
        # Landlock does not check the fourth access mode, which neither reads nor writes but allows ioctl.
        truncates = 0 if abi >= linux.TRUNCATE_ABI else os.O_TRUNC
        for call, flags in (("open", 1), ("openat", 2)):
            self.add(ALLOW, call, Arg(flags, MASKED_EQ, 0b11 | truncates, os.O_RDONLY))
            self.add(ALLOW, call, Arg(flags, MASKED_EQ, 0b11, os.O_WRONLY))
            self.add(ALLOW, call, Arg(flags, MASKED_EQ, 0b11, os.O_RDWR))
        if abi >= linux.TRUNCATE_ABI:
            self.add(ALLOW, "truncate")

    def add(self, action: int, calls: str, *conditions: Arg) -> None:
        for number in _numbers(calls):
            self._filter.add_rule(action, number, *conditions)
            self._decided.add(number)

    def allow_values(self, call: str, argument: int, values: Iterable[int]) -> None:
        for value in values:
            self.add(ALLOW, call, _is(argument, value))

    def supervise_sockets(self, *ignored_options: int) -> None:
        """Leave to `sayso_worker.sockets` every call that makes a socket or gives it a peer."""
        self.add(NOTIFY, "socket", Arg(0, NE, socket.AF_NETLINK))
        self.add(NOTIFY, "socketpair", _is(0, socket.AF_UNIX), Arg(1, MASKED_EQ, 0xF, socket.SOCK_DGRAM))
        self.add(NOTIFY, "connect bind listen sendmmsg")
        self.add(ALLOW, "sendto", _is(4, 0), Arg(3, MASKED_EQ, socket.MSG_FASTOPEN, 0))
        self.add(NOTIFY, "sendto", Arg(4, NE, 0))
        self.add(ALLOW, "sendmsg", _is(2, UNSUPERVISED))
        self.add(NOTIFY, "sendmsg", Arg(2, NE, UNSUPERVISED))
        for level in (socket.IPPROTO_IP, socket.IPPROTO_IPV6):
            self.add(NOTIFY, "setsockopt", _is(1, level))
        # The first would let a server join one of the person's on its port, and take its clients. The second would put
        # off a connection until the first write.
        ignored = {socket.SOL_SOCKET: [socket.SO_REUSEPORT, *ignored_options], socket.IPPROTO_TCP: [_FASTOPEN_CONNECT]}
        for level, options in ignored.items():
            for option in options:
                self.add(_PRETEND, "setsockopt", _is(1, level), _is(2, option))
            for others in _all_but(2, options, range(128)):
                self.add(ALLOW, "setsockopt", _is(1, level), others)

    def compile(self) -> bytes:
        unsupported = {errno.EOPNOTSUPP: [*_numbers(_XATTRS)], errno.ENOSYS: [*_RECENT, *_numbers("memfd_create")]}
        for error, numbers in unsupported.items():
            for number in sorted(set(numbers) - self._decided):
                self._filter.add_rule(ERRNO(error), number)
        with open(linux.new_memory_file(b"filter"), "w+b") as file:
            self._filter.export_bpf(file)
            file.seek(0)
            return file.read()


def _is(argument: int, value: int) -> Arg:
    return Arg(argument, EQ, value)


def _all_but(argument: int, values: list[int], block: range) -> Iterator[Arg]:
    """Conditions that together fit the rest of `block`. A rule may test an argument only once, so we halve it."""
    if not any(value in block for value in values):
        yield Arg(argument, MASKED_EQ, 2**64 - len(block), block.start)
    elif half := len(block) // 2:
        yield from _all_but(argument, values, block[:half])
        yield from _all_but(argument, values, block[half:])


def _numbers(calls: str) -> dict[int, str]:
    """The numbers of those `calls` that this processor has."""
    found = {_UNNAMED.get(call) or pyseccomp.resolve_syscall(0, call): call for call in calls.split()}
    return {number: call for number, call in found.items() if number >= 0}
