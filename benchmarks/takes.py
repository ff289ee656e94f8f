"""A robot's loop with two cameras, and copies of its takes."""

import time

import gymnasium as gym
import numpy as np

import gym_recorders as gr
from benchmarks.measuring import at_least, at_most, folder_bytes, scratch, seconds, table
from benchmarks.photographs import FPS, photographs

JOINTS = gym.spaces.Box(-1, 1, (6,))


def record_takes(path, codec, lengths, *, paced=False):
    """Returns the seconds of each call, and those from each take's end until it can be read."""
    frames, position = photographs("bigbuckbunny + noise"), JOINTS.sample()
    calls, delays = [], []
    with gr.DatasetWriter(path, JOINTS, JOINTS, render_fps=FPS, frame_codec=codec) as writer:
        for take, length in enumerate(lengths):
            calls.append(seconds(lambda: writer.label(task="pick")))
            started = time.perf_counter()
            for step in range(length):
                time.sleep(paced * max(started + step / FPS - time.perf_counter(), 0))
                at = abs((step + 7 * take) % 238 - 119)  # back and forth, without a cut
                images, before = {"front": frames[at], "wrist": frames[~at]}, time.perf_counter()
                writer.add_step(position, position, images=images)
                calls.append(time.perf_counter() - before)
            calls.append(seconds(writer.end_episode))
            ended = time.perf_counter()
            while paced and len(gr.open_dataset(path)) <= take:
                time.sleep(0.02)
            delays.append(time.perf_counter() - ended)
    return np.array(calls), delays


def live(codec):
    with scratch() as folder:
        calls, delays = record_takes(folder / "takes", codec, [150, 203, 177], paced=True)
    later = calls[2:] * 1000  # the first step opens the part
    return [codec, np.median(later), at_most(later.max(), 10, " ms"), at_most(max(delays), 1, " s")]


def copying(codec):
    """The other copy decodes and encodes each frame, at a quality that is all but the same."""
    other = {"h264": "h264:22", "jpeg": "jpeg:89"}[codec]
    with scratch() as folder:
        record_takes(folder / "takes", codec, [300, 301, 303, 298])
        source = gr.open_dataset(folder / "takes")
        again = seconds(lambda: gr.save_dataset(source, folder / "again", frame_codec=other))
        exact = seconds(gr.save_dataset, source, folder / "exact")
        gr.trim_episodes(source, 3, -3)
        gr.save_dataset(folder / "takes", folder / "trimmed")
        sizes = [
            folder_bytes(folder / x) / folder_bytes(folder / "takes") for x in ("exact", "trimmed")
        ]
    return [codec, exact, at_least(again / exact, 5), *(at_most(size, 1.1) for size in sizes)]


def main():
    header = ["codec", "ms a call", "longest", "until a take is safe"]
    table("Takes with two 640x480 cameras at 30 Hz", header, list(map(live, ("h264", "jpeg"))))
    header = ["codec", "seconds", "faster than encoding again", "size", "size after trims"]
    table("Copying four takes of 300 steps", header, list(map(copying, ("h264", "jpeg"))))
