"""The panes. Each is a subclass of `Pane` or `ListPane` from `widgets/pane.py`."""
