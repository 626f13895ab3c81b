"""sayso beside its baselines, in one run. See docs/performance.md."""
