"""PettingZoo envs, which SuperSuit turns into a vector env with a row for each agent."""

from typing import Any

from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.quirks import comes_from
from gym_recorders.spaces.leaves import Space


class SuperSuitAdapter(VectorAdapter):
    """A vector env without `single_*_space`, whose spaces are those of one env, as SuperSuit's."""

    def _describe(self) -> tuple[int, Space, Space]:
        return int(self.env.num_envs), self.env.observation_space, self.env.action_space

    def _stated_mode(self) -> AutoresetMode | None:
        is_known = comes_from(self.base, "supersuit")
        return AutoresetMode.SAME_STEP if is_known else super()._stated_mode()

    def finals(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        if isinstance(infos, list):  # an agent's last info is merged with its reset's
            return [info.get("terminal_observation") for info in infos], infos
        return super().finals(observations, infos)
