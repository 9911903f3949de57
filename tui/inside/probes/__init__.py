"""Functions that collect facts about the place where the build will run."""
