"""Who has signed an extension? `ssh-keygen -Y` judges each signature, and this counts the people behind them."""

import codecs
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.receipts import Approved, Endorsement

NAMESPACE = "sayso-extension"
"""Keeps these signatures apart from those that the same keys make for git, or for files."""

# PATH is not asked: it often leads into a workspace.
_SYSTEM_FOLDERS = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_SECONDS = 10


@dataclass(frozen=True)
class Verdict:
    """One endorsement for each trusted person, and why each of the other signatures does not count."""

    people: tuple[Endorsement, ...]
    refusals: tuple[str, ...]


@dataclass(frozen=True)
class Statement:
    """What a person signs. `lock` is the hash of the lock of packages. `time` tells newer from older."""

    extension: str
    hash: str
    lock: str | None
    time: str

    def __bytes__(self) -> bytes:
        return f"id {self.extension}\nhash {self.hash}\nlock {self.lock or 'none'}\ntime {self.time}\n".encode()


@dataclass(frozen=True)
class Signature:
    """An armoured SSH signature, and what it is said to sign."""

    statement: Statement
    text: str


def ssh_keygen() -> str:
    """The system's own ssh-keygen."""
    if program := shutil.which("ssh-keygen", path=_SYSTEM_FOLDERS):
        return program
    hint = "Install OpenSSH 8.7 or later. The package is often called openssh-client."
    raise SaysoError(Code.FILE_UNREADABLE, f"there is no ssh-keygen in {_SYSTEM_FOLDERS}", hint)


def verify(
    signatures: Iterable[Signature], signers: Path, *, revoked: Path | None = None, at: datetime | None = None
) -> Verdict:
    """Judge signatures against an allowed_signers file and a list of `revoked` keys, now or as of the time `at`."""
    people: list[_Good] = []
    refusals = []
    with ExitStack() as files:
        checker = _Checker(files, signers, revoked, at)
        for signature in dict.fromkeys(signatures):
            found = checker.judge(signature)
            if isinstance(found, str):
                refusals.append(found)
            elif same := next((each for each in people if checker.same_person(each, found)), None):
                refusals.append(f"{same.endorsement.person} has signed more than once, and counts once")
            else:
                people.append(found)
    return Verdict(tuple(each.endorsement for each in people), tuple(dict.fromkeys(refusals)))


def verify_approval(approval: Approved, signers: Path, *, revoked: Path | None = None) -> Verdict:
    """Judge again the signatures on which an approval rests, as of the time that it states."""
    try:
        at = datetime.fromisoformat(approval.time).astimezone()
    except (ValueError, OverflowError):
        return Verdict((), ("the approval states no valid time",))
    return verify(signatures_of(approval), signers, revoked=revoked, at=at)


def signatures_of(approval: Approved) -> list[Signature]:
    """Those on which an approval rests."""
    named = approval.extension, approval.hash or "", approval.lock
    return [Signature(Statement(*named, each.time), each.signature) for each in approval.signers or ()]


def key_of(signature: Signature) -> str | None:
    """The fingerprint of the key that made a signature, if it is sound, whether or not anyone trusts that key."""
    with ExitStack() as files:
        return _fingerprint(_check_alone(_Held.of(signature, files)))


@dataclass(frozen=True)
class _Held:
    """A signature as ssh-keygen takes it."""

    file: IO[bytes]
    message: bytes

    @classmethod
    def of(cls, signature: Signature, files: ExitStack) -> "_Held":
        return cls(_nameless(files, signature.text.encode(errors="replace")), bytes(signature.statement))


@dataclass(frozen=True)
class _Good:
    endorsement: Endorsement
    names: list[str]
    held: _Held


class _Checker:
    def __init__(self, files: ExitStack, signers: Path, revoked: Path | None, at: datetime | None) -> None:
        self._files = files
        self._path = signers
        self._signers = {"-f": _nameless(files, _read(signers))}
        self._revoked = {"-r": _nameless(files, _read(revoked))} if revoked else {}
        self._revoked_path = revoked
        self._time = [f"-Overify-time={at.astimezone():%Y%m%d%H%M%S}"] if at else []

    def judge(self, signature: Signature) -> _Good | str:
        """Whose signature it is, or why it does not count."""
        held = _Held.of(signature, self._files)
        listed = _run(["find-principals", *self._time], self._signers | {"-s": held.file})
        names = listed.stdout.decode(errors="replace").splitlines() if listed.returncode == 0 else []
        for name in names:
            if key := _fingerprint(self._verify(held, name, self._revoked)):
                time = signature.statement.time
                return _Good(Endorsement(person=name, key=key, time=time, signature=signature.text), names, held)

        alone = _check_alone(held)
        if not (key := _fingerprint(alone)):
            if b"namespace does not match" in alone.stderr:
                return "a signature was made for another purpose than approving an extension"
            return "a signature is damaged, or does not sign what it is said to"
        if not names:
            lapse = re.search(rb"has expired|is not yet valid", listed.stderr)
            return f"the key {key} {lapse[0].decode() if lapse else f'is not a trusted signer in {self._path}'}"
        unlisted = self._verify(held, names[0], {})
        if unlisted.returncode == 0:
            return f"the key of {names[0]} is revoked in {self._revoked_path}, or that is no list of keys"
        if b"namespace" in unlisted.stderr:
            return f'the key of {names[0]} is trusted only for other purposes: its namespaces lack "{NAMESPACE}"'
        return f"ssh-keygen refuses the key of {names[0]}: {' '.join(unlisted.stderr.decode(errors='replace').split())}"

    def same_person(self, one: _Good, other: _Good) -> bool:
        """Whether they share a key or a name. A key may be listed on several lines, and a name may be a pattern."""
        if one.endorsement.key == other.endorsement.key:
            return True
        if {name.casefold() for name in one.names} & {name.casefold() for name in other.names}:
            return True
        pairs = ((each.held, name) for each, named in ((one, other), (other, one)) for name in named.names)
        return any(self._verify(held, name, {}).returncode == 0 for held, name in pairs)

    def _verify(self, held: _Held, name: str, more: dict[str, IO[bytes]]) -> subprocess.CompletedProcess[bytes]:
        arguments = ["verify", "-n", NAMESPACE, "-I", name, *self._time]
        return _run(arguments, self._signers | more | {"-s": held.file}, held.message)


def _check_alone(held: _Held) -> subprocess.CompletedProcess[bytes]:
    return _run(["check-novalidate", "-n", NAMESPACE], {"-s": held.file}, held.message)


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "it is not a file")
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Check the path and its permissions.") from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SaysoError(Code.FILE_UNREADABLE, f"{path} is not UTF-8", "Save the file as UTF-8.")
    # After a lone CR, ssh-keygen would take the next key for a comment.
    return content if content.startswith(b"SSHKRL\n") else b"\n".join([*content.splitlines(), b""])


def _nameless(files: ExitStack, content: bytes) -> IO[bytes]:
    """A file without a name, which nobody can change between two runs of ssh-keygen."""
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(content)
    return file


def _run(arguments: list[str], files: dict[str, IO[bytes]], stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    command = [ssh_keygen(), "-Y", *arguments]
    for option, file in files.items():
        file.seek(0)
        command += [option, f"/dev/fd/{file.fileno()}"]
    environ = {name: value for name, value in os.environ.items() if name == "TZ"}
    descriptors = [file.fileno() for file in files.values()]
    try:
        return subprocess.run(
            command, input=stdin, capture_output=True, cwd="/", env=environ, pass_fds=descriptors, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SaysoError(Code.FILE_UNREADABLE, f"ssh-keygen could not be run: {error}", "Try again.") from None


def _fingerprint(done: subprocess.CompletedProcess[bytes]) -> str | None:
    found = re.search(rb" key (SHA256:[A-Za-z0-9+/]+)\s*\Z", done.stdout) if done.returncode == 0 else None
    return found[1].decode() if found else None
