"""A log on disk, read a block at a time. The log pane draws it."""
