"""Decides which of a build's jobs may run, so that the build stays within its memory."""
