"""The process that starts a run's steps, governs their jobs and relays their output."""
