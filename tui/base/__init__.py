"""What every package needs: errors, text, paths, secrets and commands on the host."""
