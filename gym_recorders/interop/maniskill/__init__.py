"""The trajectories that ManiSkill records."""
