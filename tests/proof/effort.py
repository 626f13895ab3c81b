"""Property tests are quick and repeatable. With PROOF_SCALE=N, each tries N times as many examples, and new ones."""

import os

from hypothesis import HealthCheck, settings


def effort(examples, **more):
    """The settings for a test that tries this many examples in the suite."""
    scale = int(os.environ.get("PROOF_SCALE", 1))
    patient = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
    return settings(max_examples=examples * scale, derandomize=scale == 1, **patient, **more)
