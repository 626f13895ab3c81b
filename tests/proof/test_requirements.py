"""pyproject.toml names every package that sayso imports, with both bounds."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
CONFIG = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PROJECT = CONFIG["project"]
REQUIREMENTS = [Requirement(line) for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["otlp"]]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


@pytest.mark.slow
def test_the_requirements_are_exactly_the_packages_that_are_imported():
    ours = [path.parent for path in ROOT.glob("*/sayso*/__init__.py")]
    names = {name.partition(".")[0] for folder in ours for path in folder.rglob("*.py") for name in imported_by(path)}
    names -= {*sys.stdlib_module_names, *(folder.name for folder in ours)}
    names.remove("opentelemetry")  # A namespace that the two exporters, and what they require, fill together.
    required = {each.name for each in REQUIREMENTS if not each.name.startswith("opentelemetry-exporter-")}
    providers = packages_distributions()
    assert {canonicalize_name(providers[name][0]) for name in names} == required


def test_every_requirement_has_a_lower_and_an_upper_bound():
    assert [each.name for each in REQUIREMENTS if {it.operator for it in each.specifier} != {">=", "<"}] == []
