"""Builds what a guest boots from: a Debian kernel, a Debian system with sayso's dependencies, and this checkout.

Packages come from the mirror that apt uses here and the index that uv uses here. The first two are kept in the cache.
"""

import hashlib
import lzma
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import uv

ROOT = Path(__file__).resolve().parents[2]
CACHE = platformdirs.user_cache_path("sayso-kernels")
UV = uv.find_uv_bin()
DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}

SUITE, PYTHON = "bookworm", "3.11"
PROGRAMS = "base-files bash busybox coreutils dash git libc-bin libseccomp2 netbase python3 tar tzdata"
FOR_TESTS = "aiosmtpd hypercorn pexpect pillow pyte pytest pytest-asyncio pytest-timeout pytest-xdist requests trustme"
# Debian's smaller kernels for clouds need no modules to boot, but have no 9p.
MODULES = ("virtio_pci", "virtio_blk", "crc32c_generic", "ext4", "9pnet_virtio", "9p")
MODULES += ("tcp_diag", "unix_diag")  # For the gateway. Debian loads them on demand, but a guest has no modprobe.

INIT = """#!/busybox sh
set -e
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mkdir -p /dev /new
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /new
/busybox mount -t ext4 /dev/vdb /new/project
exec /busybox switch_root /new /bin/sh /project/tests/proof/kernel_init.sh
"""


def run(*command, **options):
    """What a command prints. Unless it succeeds, that is the end."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}This failed: {' '.join(map(str, command))}")
    return done.stdout


def kernel(processor, suite, mirror):
    """A folder with `vmlinuz`, and an `initrd` that mounts the two disks."""
    folder = _cached(f"linux-{suite}-{processor}", MODULES, INIT)
    if not folder.exists():
        with _building(folder) as (tree, built):
            _extract(tree, processor, suite, [f"linux-image-{DEBIAN_NAMES[processor]}", "busybox-static"], mirror)
            [image] = {*tree.glob("boot/vmlinuz-*")} or {*tree.glob("usr/lib/modules/*/vmlinuz")}
            shutil.copy(image, built / "vmlinuz")
            (initrd := tree / "initrd").mkdir()
            shutil.copy(next(tree.glob("**/bin/busybox")), initrd)
            (initrd / "init").write_text(INIT.format(modules=" ".join(_copy_modules(tree, initrd))))
            (initrd / "init").chmod(0o755)
            names = "\n".join(each.name for each in initrd.iterdir())
            run("cpio", "--create", "--format=newc", "-O", built / "initrd", input=names, cwd=initrd)
    return folder


def system(processor, mirror):
    """A disk with Debian, and in /venv the versions of sayso's dependencies that this environment has."""
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"] + FOR_TESTS.split()
    versions = run(UV, "pip", "freeze", "--python", sys.executable, "--exclude-editable")
    folder = _cached(f"{SUITE}-{processor}", PROGRAMS, needs, versions)
    if not folder.exists():
        with _building(folder) as (tree, built):
            _extract(tree, processor, SUITE, PROGRAMS.split(), mirror)
            packages = tree / f"venv/lib/python{PYTHON}/site-packages"
            target = ["--target", packages, "--python", _python(), "--python-platform", f"{processor}-manylinux_2_36"]
            run(UV, "pip", "install", *target, "--only-binary=:all:", "--constraints=-", *needs, input=versions)
            _compile(tree, packages, tree / f"usr/lib/python{PYTHON}")
            (packages / "sayso.pth").write_text("/project/host\n/project/worker\n/project/approvals\n")
            (tree / "venv/pyvenv.cfg").write_text("home = /usr/bin\n")
            (tree / "venv/bin").mkdir()
            (tree / "venv/bin/python").symlink_to("/usr/bin/python3")
            (tree / "venv/bin/sayso").write_text("#!/venv/bin/python\nfrom sayso.cli import main\nmain()\n")
            (tree / "venv/bin/sayso").chmod(0o755)
            (tree / "project").mkdir()
            _disk(tree, built / "disk", "4G")
    return folder / "disk"


def project(folder, arguments):
    """A disk in `folder` with this checkout as it is now, and the `arguments` for `kernel_guest`."""
    tree = folder / "tree" / "project"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tree / name)
    (tree / "arguments").write_text("".join(f"{each}\n" for each in arguments))
    _compile(tree.parent, tree / "host", tree / "worker", tree / "approvals", *tree.glob("tests/*.py"))
    _disk(tree, folder / "disk", "256M")
    return folder / "disk"


def _cached(name, *recipe):
    return CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"


@contextmanager
def _building(folder):
    """A tree to work in, and a folder that takes the place of `folder` and its older builds once it is whole."""
    print(f"Building {folder}", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        (built := Path(name, "built")).mkdir()
        yield Path(name, "tree"), built
        for older in CACHE.glob(f"{folder.name.rpartition('-')[0]}-*"):
            shutil.rmtree(older)
        built.rename(folder)


def _extract(tree, processor, suite, packages, mirror):
    """Unpack packages and run none of their scripts, which needs neither root nor that processor."""
    mirror = mirror or _mirror()
    release = suite.removesuffix("-backports")
    sources = [f"deb {mirror} {each} main" for each in dict.fromkeys([release, suite])]
    settings = run("apt-config", "dump", "--no-empty", "Acquire").splitlines()
    settings = [each for each in settings if re.match(r"Acquire::(https?::|Check-)", each)]  # Such as a proxy.
    tree.with_name("apt.conf").write_text("\n".join([*settings, f'APT::Default-Release "{suite}";\n']))
    options = [
        f"--arch={DEBIAN_NAMES[processor]}",
        f"--include={','.join(packages)}",
        f"--aptopt={tree.parent}/apt.conf",
    ]
    run("mmdebstrap", "--variant=extract", "--mode=chrootless", *options, release, tree, *sources)


def _mirror():
    known = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian").split()
    if not known:
        sys.exit("apt knows no Debian mirror here. Run `apt-get update`, or name one with --mirror URL.")
    return known[0]


def _copy_modules(tree, initrd):
    """Copy those of `MODULES` that are not built in, and what they need. Returns their names in the order to load."""
    files = {path.name.partition(".")[0].replace("-", "_"): path for path in tree.glob("**/kernel/**/*.ko*")}
    order = []

    def copy(name):
        if name in files and name not in order:
            code = (
                lzma.decompress(files[name].read_bytes()) if files[name].suffix == ".xz" else files[name].read_bytes()
            )
            for needed in re.search(rb"\0depends=([^\0]*)", code)[1].decode().replace("-", "_").split(","):
                copy(needed)
            (initrd / f"{name}.ko").write_bytes(code)
            order.append(name)

    for name in MODULES:
        copy(name)
    return order


def _python():
    found = subprocess.run([UV, "python", "find", "--no-project", PYTHON], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"Python {PYTHON} must compile the guests' bytecode. Install it: {UV} python install {PYTHON}")
    return found.stdout.strip()


def _compile(tree, *paths):
    """An emulated processor would take minutes over this."""
    run(_python(), "-m", "compileall", "-q", "-s", tree, "-p", "/", *paths)


def _disk(tree, image, size):
    run("chmod", "-R", "a+rX", tree)  # The guest's user is not the one who built it.
    run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", tree, image, size)
