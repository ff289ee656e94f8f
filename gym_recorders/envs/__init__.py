"""Any kind of env as a batch of envs: its episode boundaries, final observations and spec."""
