"""The long campaign, from the command line."""

import argparse
import shutil
import tempfile
from pathlib import Path

from proof.campaign import SHARES, Campaign

named = {kind.__name__.lower(): kind for kind in SHARES}
parser = argparse.ArgumentParser(prog="python -m proof.campaign", description="Kill sayso at random, and check it.")
parser.add_argument("--kills", type=int, default=1000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--fresh", type=int, default=0, metavar="N", help="execute a new interpreter for N kills in turns")
parser.add_argument("--only", choices=named, help="run one scenario")
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="sayso-campaign-")).resolve()
campaign = Campaign(folder, options.seed, {named[options.only]: 1} if options.only else SHARES)
try:
    for _ in campaign.run(options.kills, fresh=options.fresh):
        print(f"{campaign.kills} kills", flush=True)
finally:
    print(campaign.report())
if campaign.failures:
    raise SystemExit(f"The homes that failed are in {folder}")
shutil.rmtree(folder)
