"""A program written against a release keeps working. For what a release stored, see tests/ledger/test_upgrade.py."""

from pathlib import Path

from promises.surface import surface

RELEASED = set(Path(__file__).with_name("887bbda.txt").read_text().splitlines())


def test_every_name_argument_flag_route_and_tool_of_the_release_is_still_there():
    assert {line for line in RELEASED if " requires " not in line} - surface() == set()


def test_nothing_of_the_release_requires_more_than_it_did():
    known = {line.partition(" takes ")[0] for line in RELEASED}
    required = {line for line in surface() if " requires " in line and line.partition(" requires ")[0] in known}
    assert required - RELEASED == set()
