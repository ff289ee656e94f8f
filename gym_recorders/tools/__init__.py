"""Making a dataset in one call: a copy of another, or rollouts of a registered env."""
