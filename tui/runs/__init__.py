"""The run folder: its events, its state, and the socket that controls a live run."""
