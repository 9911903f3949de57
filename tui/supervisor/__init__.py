"""Starts a run, takes it through its stages in a detached process, and talks to its agent."""
