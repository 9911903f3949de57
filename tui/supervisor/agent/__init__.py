"""The supervisor's side of the agent."""
