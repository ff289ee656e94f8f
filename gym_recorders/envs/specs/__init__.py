"""An env's spec as a dataset stores it: describing an env, and making it again."""
