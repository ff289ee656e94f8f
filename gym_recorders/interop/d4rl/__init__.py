"""D4RL's flat files."""
