"""Diffusion Policy's replay buffers."""
