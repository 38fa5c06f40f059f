"""The agent's loop, and what it needs to run collectors safely."""
