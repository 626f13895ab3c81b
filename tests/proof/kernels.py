"""Boot real kernels under QEMU, and try the sandbox on each. `make kernels` runs this.

It needs neither root nor KVM. A guest has no network but its own loopback, and runs `kernel_guest`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from proof import kernel_images
from proof.kernel_guest import PASSED, STEPS


class Guest(NamedTuple):
    processor: str
    suite: str
    """The Debian suite that its kernel comes from."""


GUESTS = {
    "old": Guest("x86_64", "bookworm"),
    "new": Guest("x86_64", "trixie-backports"),
    "arm": Guest("aarch64", "trixie"),
}
# The machine, its console, and the package that emulates it. Later processors have features that are slow to emulate.
MACHINES = {
    "x86_64": ("-machine q35 -cpu Nehalem", "ttyS0", "qemu-system-x86"),
    "aarch64": ("-machine virt -cpu cortex-a72", "ttyAMA0", "qemu-system-arm"),
}
TOOLS = {"mmdebstrap": "mmdebstrap", "mke2fs": "e2fsprogs", "cpio": "cpio", "git": "git"}
SECONDS = 3600


def require_tools(guests):
    tools = TOOLS | {f"qemu-system-{each.processor}": MACHINES[each.processor][2] for each in guests}
    if missing := [package for tool, package in tools.items() if not shutil.which(tool)]:
        sys.exit(f"Some programs are missing. On Debian: apt-get install --no-install-recommends {' '.join(missing)}")


def passes(guest, arguments, mirror):
    kernel = kernel_images.kernel(*guest, mirror)
    system = kernel_images.system(guest.processor, mirror)
    machine, console, _ = MACHINES[guest.processor]
    with tempfile.TemporaryDirectory(dir=kernel_images.CACHE) as name:
        project = kernel_images.project(Path(name), arguments)
        Path(name, "shared").mkdir()
        command = [
            f"qemu-system-{guest.processor}",
            *f"{machine} -accel tcg -smp 1 -m 2G -nodefaults -nic none -display none -serial stdio -no-reboot".split(),
            # The guest's clock counts its instructions, so sayso's deadlines hold as they are however slow the host is.
            *("-icount", "shift=0"),
            *("-kernel", kernel / "vmlinuz", "-initrd", kernel / "initrd"),
            *("-append", f"console={console} quiet panic=-1 mitigations=off cryptomgr.notests"),
            *("-drive", f"file={system},format=raw,if=virtio,snapshot=on"),
            *("-drive", f"file={project},format=raw,if=virtio,snapshot=on"),
            *("-virtfs", f"local,path={name}/shared,mount_tag=shared,security_model=mapped-xattr"),
        ]
        return PASSED in console_lines(command)


def console_lines(command):
    """Run QEMU to its end, and show the guest's console meanwhile."""
    lines = []
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace") as qemu:
        (watchdog := threading.Timer(SECONDS, qemu.terminate)).start()
        try:
            for line in qemu.stdout:
                print(line, end="", flush=True)
                lines.append(line.strip())
        finally:
            watchdog.cancel()
            qemu.kill()
    return lines


def main():
    parser = argparse.ArgumentParser(prog="python -m proof.kernels", description=__doc__)
    parser.epilog = f"Kernels and systems are kept in {kernel_images.CACHE}. Delete that to get Debian's latest."
    parser.add_argument("guests", nargs="*", metavar="GUEST", help=f"{', '.join(GUESTS)}; by default all")
    parser.add_argument("--only", action="append", help=f"run only this: {', '.join(STEPS)}, or a test's path")
    parser.add_argument("--mirror", metavar="URL", help="a Debian mirror; by default the one that apt uses")
    options = parser.parse_args()
    if unknown := [name for name in options.guests if name not in GUESTS]:
        parser.error(f"there is no guest called {unknown[0]}; choose from {', '.join(GUESTS)}")
    chosen = {name: GUESTS[name] for name in options.guests or GUESTS}
    os.environ["PATH"] += ":/usr/sbin:/sbin"  # For mke2fs, which an ordinary user can run too.
    require_tools(chosen.values())
    kernel_images.CACHE.mkdir(parents=True, exist_ok=True)
    results = {name: passes(guest, options.only or STEPS, options.mirror) for name, guest in chosen.items()}
    for name, passed in results.items():
        print(f"{'ok' if passed else 'FAILED'}: {name}, the kernel of {GUESTS[name].suite} on {GUESTS[name].processor}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
