"""The full screens (a run, the form, `top` and `view`), and the dialogs that all of them share."""
