"""The patches of `make gates` keep up with the code."""

import pytest

from proof.gates import GATES, ROOT


@pytest.mark.parametrize("gate", GATES, ids=lambda gate: gate.name)
def test_each_gate_can_still_be_removed_and_names_a_test_that_exists(gate):
    source = (ROOT / gate.file).read_text("utf-8")
    patched = gate.removed_from(source)
    with pytest.raises(LookupError, match="fits 0 places"):
        gate.removed_from(patched)

    file, _, name = gate.test.partition("[")[0].partition("::")
    assert f"def {name}(" in (ROOT / "tests" / file).read_text("utf-8")
