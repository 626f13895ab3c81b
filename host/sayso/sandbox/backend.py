"""What sayso needs from a system's sandbox. Another system is one more module with these members."""

import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from sayso.sandbox.boundary import Access
from sayso.sandbox.fixed_rules import FixedRules
from sayso.sandbox.network import Gate
from sayso.sandbox.paths import Rule
from sayso_worker import linux

KernelPlan = dict[str, Any] | None
"""What `sayso_worker.confine` applies in the child. Only its back end knows what it holds."""


class Backend(Protocol):
    """Turns what was granted into a plan for the kernel."""

    @property
    def name(self) -> str:
        """What a start receipt calls it."""

    @property
    def problem(self) -> str:
        """Why it cannot be used on this machine, or else nothing."""

    def describe(self) -> list[str]:
        """What it does and does not enforce, for a person who reviews a revision."""

    def begin_worker(self, own_process: bool) -> FixedRules | None:
        """The part of a worker's plan that can be got ready before its grants are known."""

    def begin_program(self) -> FixedRules | None:
        """The same for a program."""

    def for_worker(self, access: Access, sockets: bool, programs: bool) -> KernelPlan:
        """The plan for a worker."""

    def for_program(self, argv: Sequence[str], access: Access, cwd: Path, network: bool | Gate) -> KernelPlan:
        """The plan for a program and all that it starts."""

    def opened(self, plan: KernelPlan) -> Sequence[Rule]:
        """The files that one of these plans leaves within reach."""

    def supervise(self, line: socket.socket, listener: int) -> None:
        """Take over a worker's `listener`, and answer its socket calls until it ends, or the line does."""


class Unconfined:
    """`--no-sandbox`: the kernel is asked for nothing."""

    name = "none"
    problem = ""

    def describe(self) -> list[str]:
        return [
            "No sandbox (--no-sandbox): this code can do whatever you can, whatever it declares.",
            "Only its separate process, its deadlines and its resource limits are enforced.",
        ]

    def begin_worker(self, own_process: bool) -> None:
        return None

    def begin_program(self) -> None:
        return None

    def for_worker(self, access: Access, sockets: bool, programs: bool) -> KernelPlan:
        return None

    def for_program(self, argv: Sequence[str], access: Access, cwd: Path, network: bool | Gate) -> KernelPlan:
        return None

    def opened(self, plan: KernelPlan) -> Sequence[Rule]:
        return [(b"/", linux.READ | linux.WRITE)]

    def supervise(self, line: socket.socket, listener: int) -> None:
        raise AssertionError("an unconfined worker has no listener")
