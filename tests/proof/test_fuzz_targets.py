"""The targets of `make fuzz` keep up with the code."""

import pytest

from proof.fuzz_targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_gets_values_from_its_seeds_and_none_from_noise(name, tmp_path):
    with TARGETS[name](tmp_path) as (attempt, seeds):
        assert sum(map(attempt, seeds)) >= len(seeds) // 4
        assert not attempt(b"/\xff\xc1")
