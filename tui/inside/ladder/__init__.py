"""The part of the smoke test that runs on the Python under test, with its framework."""
