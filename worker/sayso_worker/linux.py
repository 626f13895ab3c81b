"""The Linux system calls that Python does not offer. Importing this is safe anywhere; calling it is not."""

import ctypes
import errno
import os
import struct

# Landlock's rights over files, as numbered in <linux/landlock.h>.
_EXECUTE, _WRITE_FILE, _READ_FILE, LIST, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(6))
_MAKE_DIR, _MAKE_REG, MAKE_SOCK, _MAKE_FIFO, _MAKE_SYM, _REFER, _TRUNCATE = (1 << b for b in (7, 8, 9, 10, 12, 13, 14))
_MAKE = _MAKE_DIR | _MAKE_REG | MAKE_SOCK | _MAKE_FIFO | _MAKE_SYM
READ = _EXECUTE | _READ_FILE | LIST
WRITE = _WRITE_FILE | _TRUNCATE | _REMOVE_DIR | _REMOVE_FILE | _MAKE | _REFER
ON_FILES = _EXECUTE | _READ_FILE | _WRITE_FILE | _TRUNCATE
_RIGHTS_SINCE_ABI = {1: (1 << 13) - 1, 2: _REFER, 3: _TRUNCATE, 5: 1 << 15, 9: 1 << 16}
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

MOVE_ABI = 2
TRUNCATE_ABI = 3
SIGNAL_ABI = 6
AT_FDCWD = -100
NO_MAGIC_LINKS = 0x02
_NO_SYMLINKS = 0x04
READ_ONLY, NO_DEVICES = 0x01, 0x04
_EMPTY_PATH, _RECURSIVE = 0x1000, 0x8000

# Calls from 424 on have one number on every processor that we support.
_OPENAT2, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 437, 444, 445, 446
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_RENAMEAT2 = {"x86_64": 316, "aarch64": 276}
PROCESSORS = tuple(_SECCOMP)

_libc = ctypes.CDLL(None, use_errno=True)
_long = ctypes.c_long


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def _syscall(*arguments: int | bytes | None) -> int:
    return _checked(_libc.syscall(*[_long(each) if isinstance(each, int) else each for each in arguments]))


def _prctl(option: int, value: int) -> int:
    return _checked(_libc.prctl(option, _long(value), _long(0), _long(0), _long(0)))


def signal_on_parent_death(signal: int) -> None:
    """Have the kernel send `signal` when the thread that started this process ends."""
    _prctl(1, signal)


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own."""
    _prctl(36, 1)


def drop_privileges() -> None:
    """Give up every capability, and any way to gain one by running a program."""
    header = ctypes.c_uint64.from_buffer_copy(struct.pack("Ii", 0x20080522, 0))
    _checked(_libc.capset(ctypes.byref(header), bytes(24)))
    _prctl(38, 1)


def open_path(path: bytes, folder: int = AT_FDCWD, flags: int = 0, resolve: int = _NO_SYMLINKS) -> int:
    """A descriptor that only names a file. By default a symbolic link anywhere in `path` is an error."""
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC | flags, 0, resolve)
    return _checked(_libc.syscall(_OPENAT2, folder, path, how, _long(len(how))))


def open_granted(path: bytes) -> int | None:
    """As `open_path`, for a path that was resolved when it was granted. None if it cannot be reached."""
    try:
        return open_path(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except OSError as error:
        reason = "A granted path has become a symbolic link" if error.errno == errno.ELOOP else error.strerror
        raise OSError(error.errno, reason, os.fsdecode(path)) from None


def new_memory_file(name: bytes) -> int:
    """`os.memfd_create`, which a Python that was built for old systems lacks, as conda's is."""
    return _checked(_libc.memfd_create(name, 1))


def unshare(kinds: int) -> None:
    """Move this process, which must have one thread, into new namespaces."""
    _checked(_libc.unshare(kinds))


def join_namespace(descriptor: int) -> None:
    """Move this process into another's namespace."""
    _checked(_libc.setns(descriptor, 0))


def copy_mounts(source: int) -> int:
    """A copy of the mounts at and below an open path, which is attached nowhere."""
    return _syscall(_OPEN_TREE, source, b"", 1 | os.O_CLOEXEC | _EMPTY_PATH | _RECURSIVE)


def new_memory_folder(mode: bytes) -> int:
    """An empty tmpfs with this octal mode, which is attached nowhere."""
    context = _syscall(_FSOPEN, b"tmpfs", 1)
    try:
        _syscall(_FSCONFIG, context, 1, b"mode", mode, 0)
        _syscall(_FSCONFIG, context, 6, None, None, 0)
        return _syscall(_FSMOUNT, context, 1, 0)
    finally:
        os.close(context)


def restrict_mounts(tree: int, restrictions: int) -> None:
    """Make every mount of a tree `READ_ONLY`, or one with `NO_DEVICES`."""
    attributes = struct.pack("Q24x", restrictions)
    _syscall(_MOUNT_SETATTR, tree, b"", _EMPTY_PATH | _RECURSIVE, attributes, len(attributes))


def attach_mounts(tree: int, target: int) -> None:
    """Mount a tree on an open path."""
    _syscall(_MOVE_MOUNT, tree, b"", target, b"", 0x44)


def rename(folder: int, name: bytes, new_folder: int, new_name: bytes, flags: int) -> None:
    """`renameat2`."""
    _syscall(_RENAMEAT2[os.uname().machine], folder, name, new_folder, new_name, flags)


def set_times(path: bytes, times: bytes | None) -> None:
    """`utimensat`, given its raw pair of times, which may say "now" or "leave as it is"."""
    _checked(_libc.utimensat(AT_FDCWD, path, times, 0))


def landlock_abi() -> int:
    """The version of Landlock that this kernel offers. Raises OSError if it offers none."""
    return _syscall(_CREATE_RULESET, None, 0, 1)


def new_ruleset(abi: int) -> int:
    """The descriptor of an empty set of rights over files, with no more of Landlock than version `abi` has."""
    attributes = struct.pack("QQQ", _handled(abi), 0, _SCOPE_SOCKETS_AND_SIGNALS if abi >= SIGNAL_ABI else 0)
    return _syscall(_CREATE_RULESET, attributes, len(attributes), 0)


def allow(ruleset: int, abi: int, rules: list[tuple[bytes, int]], *, keep_open: bool = False) -> None:
    """Add rights to a ruleset. That changes nothing for a process that has already applied it."""
    handled = _handled(abi)
    for path, rights in rules:
        if (target := open_granted(path)) is None:
            continue  # What cannot be reached needs no rule.
        try:
            fitting = rights & handled
            if fitting & ~ON_FILES and not os.path.isdir(target):
                fitting &= ON_FILES
            if fitting:
                _checked(_libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", fitting, target), 0))
        finally:
            if not keep_open:
                os.close(target)


def apply_ruleset(ruleset: int) -> None:
    """Leave this process only the rights in a ruleset, and close that."""
    _syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _handled(abi: int) -> int:
    return sum(rights for since, rights in _RIGHTS_SINCE_ABI.items() if since <= abi)


def probe_seccomp() -> None:
    """Raise OSError unless this kernel has system call filters that can ask a supervisor."""
    _syscall(_SECCOMP[os.uname().machine], 2, 0, struct.pack("I", 0x7FC00000))


def restrict_calls(program: bytes, flags: int = 0) -> int:
    """Install a seccomp filter. Returns the descriptor of its listener if `flags` ask for one."""
    header = struct.pack("HP", len(program) // 8, ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value)
    return _syscall(_SECCOMP[os.uname().machine], 1, flags, header)


def listener_flags(abi: int) -> int:
    """The flags for a filter whose questions a supervisor answers."""
    new_listener, wait_killable = 1 << 3, 1 << 5
    # Without the second, a signal can interrupt a call that is being answered. It came in the same Linux as ABI 2.
    return new_listener | (wait_killable if abi >= 2 else 0)


def receive_call(listener: int) -> tuple[int, int, int, list[int]]:
    """The next call that waits for an answer: its ticket, the calling thread, its number and its arguments."""
    buffer = ctypes.create_string_buffer(80)
    _checked(_libc.ioctl(listener, ctypes.c_ulong(0xC0502100), buffer))
    ticket, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", buffer.raw)
    return ticket, thread, number, arguments


def check_waiting(listener: int, ticket: int) -> None:
    """Raise OSError unless the caller still waits, which shows that its process id has not been reused."""
    _checked(_libc.ioctl(listener, ctypes.c_ulong(0x40082102), struct.pack("Q", ticket)))


def answer_call(listener: int, ticket: int, error: int = 0, proceed: bool = False, value: int = 0) -> None:
    """Let a waiting call return `value`, fail with `error`, or `proceed` into the kernel."""
    _checked(_libc.ioctl(listener, ctypes.c_ulong(0xC0182101), struct.pack("QqiI", ticket, value, -error, proceed)))


def answer_with_descriptor(listener: int, ticket: int, descriptor: int, flags: int) -> None:
    """Let a waiting call return a copy of `descriptor`."""

    def add(and_answer: bool) -> int:
        request = struct.pack("QIIII", ticket, and_answer << 1, descriptor, 0, flags)
        return _checked(_libc.ioctl(listener, ctypes.c_ulong(0x40182103), request))

    try:
        add(and_answer=True)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        answer_call(listener, ticket, value=add(and_answer=False))  # Linux 5.13 needs two steps.


def replace_descriptor(listener: int, ticket: int, descriptor: int, number: int, flags: int) -> None:
    """Put a copy of `descriptor` in the place of one that a waiting caller has."""
    request = struct.pack("QIIII", ticket, 1, descriptor, number, flags)
    _checked(_libc.ioctl(listener, ctypes.c_ulong(0x40182103), request))


def take_turns(listener: int) -> None:
    """Ask that caller and answerer share a processor, which saves waking another. It needs Linux 6.6."""
    _libc.ioctl(listener, ctypes.c_ulong(0x40082104), _long(1))
