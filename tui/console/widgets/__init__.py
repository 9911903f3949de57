"""The parts that panes and screens are built from. `canvas.py` says why many are not stock."""
