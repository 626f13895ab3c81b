"""Fuzz the parsers with atheris, each in a process of its own. `make fuzz` runs this.

make fuzz PARSERS="ledger pi" FUZZ_SECONDS=600
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

PARSERS = ("frames", "ledger", "manifest", "slash", "pi", "endpoint", "dns", "tls", "request", "reply")
CAPS = ["-timeout=5", "-rss_limit_mb=1024", "-max_len=8192"]
"""An input is a finding if it takes more seconds than this, or if the process grows beyond this size."""

_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+')
_EDGES = [
    *rb'null true None 0 -1 1.5 1e999 NaN [] {} [[]] [{}] () ... "" "\ud800" "\u0000" "\n" "9999-99-99"'.split(),
    *(b"9" * 20, b"9" * 400, b"[" * 300 + b"]" * 300, b'"%b"' % (b"a" * 300)),
]


def mutator(seeds):
    """Changed bytes seldom leave valid JSON or Python, so half of all changes swap one whole token for another."""
    tokens = sorted({token for seed in seeds for token in _TOKEN.findall(seed)})

    def mutate(data, max_size, seed):
        chance, places = random.Random(seed), list(_TOKEN.finditer(data))
        if not places or chance.random() < 0.5:
            return atheris.Mutate(data, max_size)
        start, end = chance.choice(places).span()
        return (data[:start] + chance.choice(chance.choice([tokens, _EDGES])) + data[end:])[:max_size]

    return mutate


def stay_offline(event, arguments):
    """A parser has no business on the network, whatever it is given."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(f"A parser used the network: {event} {arguments}", file=sys.stderr, flush=True)
        os.abort()


def fuzz(name, folder):
    """Fuzz one parser in this process, which libFuzzer then ends."""
    with atheris.instrument_imports(include=["sayso", "sayso_approvals", "sayso_worker", "h11", "wsproto"]):
        import sayso.gateway.exchange  # noqa: F401 (the gateway imports it only when it is needed)
        from proof.fuzz_targets import TARGETS

    sys.addaudithook(stay_offline)
    (corpus := folder / "corpus").mkdir()
    with TARGETS[name](folder) as (attempt, seeds):
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        options = [f"-max_total_time={os.environ.get('FUZZ_SECONDS', 40)}", f"-artifact_prefix={folder}/", *CAPS]
        atheris.Setup([name, str(corpus), "-print_final_stats=1", *options], attempt, custom_mutator=mutator(seeds))
        atheris.Fuzz()


def survives(name):
    """Fuzz one parser and report. The folder stays if it holds a finding."""
    folder = tempfile.mkdtemp(prefix=f"sayso-fuzz-{name}-")
    command = [sys.executable, "-m", "proof.fuzz", "--in", folder, name]
    environ = os.environ | {"HOME": folder}
    done = subprocess.run(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if done.returncode:
        print(f"{done.stdout[-5000:]}\n{name}: FAILED. The input is in {folder}", flush=True)
        return False
    shutil.rmtree(folder)
    stats, edges = dict(re.findall(r"stat::(\w+): +(\d+)", done.stdout)), re.findall(r"cov: (\d+)", done.stdout)
    runs, memory = int(stats["number_of_executed_units"]), stats["peak_rss_mb"]
    print(f"{name}: {runs:,} executions, {edges[-1]} edges, at most {memory} MiB, no finding", flush=True)
    return True


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--in", folder, name]:
            fuzz(name, Path(folder))
        case names if set(names) <= set(PARSERS):
            sys.exit(sum(not survives(name) for name in names or PARSERS))
        case _:
            sys.exit(f"The parsers are: {' '.join(PARSERS)}")
