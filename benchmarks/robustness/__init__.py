"""Fuzzing, the soak, the overload run and the cost of /v2. See docs/robustness.md."""
