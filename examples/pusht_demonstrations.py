"""Collects demonstrations of Push-T with the mouse.

Each take has an instruction, in the window's title. Click to begin, and the blue pusher follows
the mouse. K keeps the take, R does it again, and Q quits. Run it again to add more.

Needs: pip install gym-pusht "pymunk<7"
"""

import gym_pusht
import gymnasium as gym
import numpy as np
import pygame

import gym_recorders as gr

PATH, SIDE = "pusht.zarr", 512  # the env's coordinates are the window's pixels
INSTRUCTIONS = [
    "push the T onto the green target",
    "turn the T first, then push it onto the target",
]
KEYS = {pygame.K_k: "keep", pygame.K_r: "redo", pygame.K_q: "quit"}

gym.register_envs(gym_pusht)
sizes = {"visualization_width": SIDE, "visualization_height": SIDE}
env = gym.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos", **sizes)
# With `keep`, a take waits for your verdict, and one that is discarded never reaches the dataset.
names = {"actions": ["x", "y"], "observations/agent_pos": ["x", "y"]}
env = gr.RecordDataset(env, PATH, names=names, keep=lambda take: "success" in take["labels"])
pygame.init()
window, clock = pygame.display.set_mode((SIDE, SIDE)), pygame.time.Clock()


def perform(instruction):
    """Plays one take, and returns the key's verdict and whether the T ended on the target."""
    env.reset(seed=int(np.random.default_rng().integers(2**31)))
    env.label(task=instruction)
    pygame.display.set_caption(f"{instruction} | click: begin, K: keep, R: redo, Q: quit")
    target, has_moved, terminated, truncated = None, False, False, False
    while True:
        window.blit(pygame.surfarray.make_surface(env.render().swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        clock.tick(env.metadata["render_fps"])
        for event in pygame.event.get():
            verdict = KEYS.get(event.key) if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT:
                return "quit", False
            if verdict and (has_moved or verdict != "keep"):
                return verdict, bool(terminated)
            if event.type == pygame.MOUSEBUTTONDOWN or (
                target and event.type == pygame.MOUSEMOTION
            ):
                target = event.pos
        if target and not (terminated or truncated):
            _, _, terminated, truncated, _ = env.step(np.array(target, np.float32))
            has_moved = True


with env:
    kept, verdict = 0, None
    while verdict != "quit":
        verdict, success = perform(INSTRUCTIONS[kept % len(INSTRUCTIONS)])
        if verdict == "keep":
            env.label(success=success)
            kept += 1
        else:
            env.discard()
pygame.quit()
print(gr.open_dataset(PATH))
