"""The records that several packages share. Runs store them, so fields are only ever added."""
