"""Processes, control groups and users, read from the kernel."""
