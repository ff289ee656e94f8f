"""Stores whole rollouts of gymnax's CartPole, as `jax.lax.scan` produces them.

Needs: pip install gymnax
"""

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments.spaces import gymnax_space_to_gym_space

import gym_recorders as gr

ENVS, STEPS = 256, 128
env, params = gymnax.make("CartPole-v1")


def step(carry, key):
    """One step of one env. `env.step` would reset at once, and lose the final observation."""
    observation, state = carry
    action_key, step_key, reset_key = jax.random.split(key, 3)
    action = env.action_space(params).sample(action_key)
    following, state, reward, done, *_ = env.step_env(step_key, state, action, params)
    truncated = state.time >= params.max_steps_in_episode
    terminated = done & ~truncated
    restart = env.reset_env(reset_key, params)
    carry = jax.tree.map(
        lambda a, b: jnp.where(terminated | truncated, a, b), restart, (following, state)
    )
    return carry, (observation, action, reward, terminated, truncated, following)


@jax.jit
def rollout(carry, key):
    return jax.lax.scan(jax.vmap(step), carry, jax.random.split(key, (STEPS, ENVS)))


reset_key, *keys = jax.random.split(jax.random.key(0), 5)
carry = jax.vmap(lambda key: env.reset_env(key, params))(jax.random.split(reset_key, ENVS))
spaces = map(gymnax_space_to_gym_space, (env.observation_space(params), env.action_space(params)))
with gr.DatasetWriter("jax.zarr", *spaces) as writer:
    for key in keys:  # episodes continue from one rollout into the next
        carry, (*steps, following) = rollout(carry, key)
        writer.add_rollout(*steps, next_observations=following)

print(gr.open_dataset("jax.zarr"))
