"""The checklist: each check asks for facts, and judges them in a pure function."""
