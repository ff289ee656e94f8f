"""Writes a ROS 2 bag, of SQLite or MCAP, as one take. It needs rosbags, and no ROS.

    python examples/ros_bag.py path/to/bag takes.zarr

Each camera frame becomes a step, with the joints interpolated to its time stamp. The action is
the position at the next frame. Change these choices to suit your robot.
"""

import pathlib
import sys

import gymnasium as gym
import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

import gym_recorders as gr

CAMERA, JOINTS, FPS = "/camera/image_raw", "/joint_states", 30


def messages(bag, topic):
    """Yields the time at which each message was measured, which is before it was recorded."""
    connections = [connection for connection in bag.connections if connection.topic == topic]
    if not connections:
        sys.exit(f"The bag has no topic {topic}. It has {list(bag.topics)}")
    for connection, _, data in bag.messages(connections):
        message = bag.deserialize(data, connection.msgtype)
        yield message.header.stamp.sec + message.header.stamp.nanosec / 1e9, message


def as_rgb(image):
    order = {"rgb8": 1, "bgr8": -1}[image.encoding]
    rows = image.data.reshape(image.height, image.step)[:, : 3 * image.width]
    return rows.reshape(image.height, image.width, 3)[..., ::order]


def convert(source, target):
    types = get_typestore(Stores.ROS2_HUMBLE)  # for older bags, which lack their definitions
    with AnyReader([pathlib.Path(source)], default_typestore=types) as bag:
        times, states = zip(*sorted(messages(bag, JOINTS), key=lambda x: x[0]), strict=True)
        names = list(states[0].name)
        curves = np.array([[x.position[x.name.index(name)] for x in states] for name in names])
        space = gym.spaces.Box(-np.inf, np.inf, (len(names),), np.float64)
        options = {"render_fps": FPS, "names": {"observations": names, "actions": names}}
        with gr.DatasetWriter(target, space, space, **options) as writer:
            before = None
            for time, image in messages(bag, CAMERA):
                if times[0] <= time <= times[-1]:
                    position = np.array([np.interp(time, times, curve) for curve in curves])
                    seen = {"images": {"front": as_rgb(image)}, "infos": {"time": time}}
                    if before:
                        writer.add_step(before[0], position, **before[1])
                    before = position, seen
            if before is None:
                sys.exit("No frame lies between the first and the last state of the joints")
            writer.end_episode(before[0], **before[1], labels={"bag": pathlib.Path(source).name})


if __name__ == "__main__":
    convert(*sys.argv[1:])
