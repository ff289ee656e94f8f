"""The replay buffer: the newest steps in memory, as one more destination of the write path."""
