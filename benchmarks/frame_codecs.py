"""The frame codecs: delta against the default and TensorStore, the lossy ones against LeRobot."""

import functools
import statistics
import time

import numpy as np

import gym_recorders as gr
from benchmarks import peers
from benchmarks.frames import KINDS, Replay, as_rows, real_frames, run
from benchmarks.measuring import at_least, at_most, folder_bytes, in_turns, scratch, seconds, table
from benchmarks.photographs import CLIPS, FPS, LeRobotReader, photographs, psnr, write_lerobot
from tests.timed_commits import seconds_waited

ENVS = 8
LAPS = 4
BATCH = 64
# With how much smaller than plain they are to be.
BUSY_GAMES = {"SpaceInvaders": 2.4, "Enduro": 1.6}


def record(folder, rows, codec, laps=1):
    run(gr.RecordImages(Replay(rows), folder, frame_codec=codec), laps * len(rows) - 1)


def processor_seconds(call, *arguments):
    """Counts all threads, as SVT-AV1 and our writer each use several."""
    started = time.process_time()
    call(*arguments)
    return time.process_time() - started


def in_scratch(measure, write, *arguments):
    with scratch() as folder:
        return measure(write, folder / "out.mp4", *arguments)


def read_episode(folder):
    return next(iter(gr.open_dataset(folder)[0].images.values()))


def shuffled(folder, count):
    dataset = gr.open_dataset(folder)
    batches = dataset.windows({"images": 0}).batches(BATCH, seed=0)
    return lambda: [batches[index] is None for index in range(count)]


def delta_row(frames):
    rows = as_rows(frames, ENVS)
    writers = {codec: (record, rows, codec, LAPS) for codec in ("plain", "delta")}
    writers["TensorStore"] = (peers.write_tensorstore, frames, LAPS, ENVS)
    write = in_turns({k: functools.partial(in_scratch, seconds, *v) for k, v in writers.items()})
    with scratch() as folder:
        sizes, readers = {}, {}
        for codec in ("plain", "delta"):
            record(folder / codec, rows, codec)
            sizes[codec] = folder_bytes(folder / codec)
            readers[codec, "episode"] = functools.partial(seconds, read_episode, folder / codec)
            batches = shuffled(folder / codec, (len(frames) - ENVS) // BATCH)
            readers[codec, "batches"] = functools.partial(seconds, batches)
        read = in_turns(readers, 9)
    return [
        frames.nbytes / sizes["plain"],
        sizes["plain"] / sizes["delta"],
        write["plain"] / write["delta"],
        write["TensorStore"] / write["delta"],
        *(read["delta", work] / read["plain", work] for work in ("episode", "batches")),
    ]


def delta():
    found = {kind: delta_row(real_frames(kind)) for kind in KINDS}
    means = list(map(statistics.geometric_mean, zip(*found.values(), strict=True)))
    found |= {game: delta_row(real_frames(game)) for game in ("Qbert", *BUSY_GAMES)}
    found["CartPole renders"] = delta_row(real_frames("CartPole renders", 400))
    found |= {clip: delta_row(photographs(clip)[np.arange(400) % 120]) for clip in CLIPS[::3]}
    rows = [
        [
            kind,
            f"{x[0]:.1f}x",
            at_least(x[1], BUSY_GAMES.get(kind, 0.95)),
            *(f"{ratio:.2f}x" for ratio in x[2:]),
        ]
        for kind, x in found.items()
    ]
    targets = [at_least(means[1], 3), f"{means[2]:.2f}x", at_least(means[3], 1.2)]
    rows.append(["mean of the first five", "", *targets, *(at_most(x, 1) for x in means[4:])])
    header = ["frames", "default shrinks by", "smaller than default", "writes faster than default"]
    table("delta", [*header, "than TensorStore", "time of an episode", "of batches"], rows)


def lossy_rows(clip):
    frames = photographs(clip)
    rows, count = as_rows(frames, 1), len(frames)
    order = np.random.default_rng(0).permutation(count)[:BATCH]
    writers = {codec: (record, rows, codec) for codec in ("plain", "jpeg", "h264")}
    writers["LeRobot"] = (write_lerobot, frames)
    timed = {k: functools.partial(in_scratch, processor_seconds, *v) for k, v in writers.items()}
    encode = in_turns(timed, 3)
    with scratch() as folder:
        write_lerobot(folder / "peer.mp4", frames)
        peer = LeRobotReader(folder / "peer.mp4")
        sizes = {"LeRobot": (folder / "peer.mp4").stat().st_size}
        fidelity = {"LeRobot": psnr(np.stack(list(map(peer.frame, range(count)))), frames)}
        readers = {"LeRobot": lambda: np.stack(list(map(peer.frame, order)))}
        for codec in ("plain", "jpeg", "h264"):
            record(folder / codec, rows, codec)
            columns = gr.summarize_dataset(folder / codec)["columns"].values()
            sizes[codec] = sum(column["stored_bytes"] for column in columns if column["is_image"])
            readers[codec] = shuffled(folder / codec, 1)
            if codec != "plain":
                fidelity[codec] = psnr(read_episode(folder / codec), frames)
        # A batch of half the clip would let h264 share chunks, which a large dataset does not.
        single = gr.open_dataset(folder / "h264").windows({"images": 0})
        readers["h264"] = lambda: [single[int(index) % len(single)] is None for index in order]
        read = in_turns({k: functools.partial(processor_seconds, v) for k, v in readers.items()})
    plain = [
        [clip, name, sizes[name] / count / 1e3, fidelity.get(name, "exact")]
        + [f"{x * 1e3:.2f}" for x in (encode[name] / count, read[name] / BATCH)]
        for name in writers
    ]
    size, cheaper, reading = (
        {codec: x[codec] / x["LeRobot"] for codec in x} for x in (sizes, encode, read)
    )
    gain = {codec: at_least(fidelity[codec] - fidelity["LeRobot"], 0, " dB") for codec in fidelity}
    h264 = [
        at_most(size["h264"], 1),
        at_least(1 / cheaper["h264"], 1.5),
        at_most(reading["h264"], 2),
    ]
    jpeg = [f"{size['jpeg']:.2f}x", at_least(1 / cheaper["jpeg"], 8), at_most(reading["jpeg"], 0.4)]
    return plain, [[clip, "h264", gain["h264"], *h264], [clip, "jpeg", gain["jpeg"], *jpeg]]


def lossy():
    plain, ratios = zip(*map(lossy_rows, CLIPS), strict=True)
    header = ["clip", "codec", "kB a frame", "PSNR", "CPU ms to write", "to read a random frame"]
    table("Photographic frames", header, [row for rows in plain for row in rows])
    header = ["clip", "codec", "PSNR", "size", "cheaper to write", "time of a random frame"]
    table("Against LeRobot", header, [row for rows in ratios for row in rows])


def live_row(codec, duration=20):
    frames = photographs("bigbuckbunny + noise")
    env = Replay({"front": as_rows(frames, 1), "wrist": as_rows(frames[::-1], 1)})
    with scratch() as folder, gr.RecordDataset(env, folder / "run", frame_codec=codec) as envs:
        envs.reset()
        started, used, steps = time.perf_counter(), time.process_time(), []
        for step in range(duration * FPS):
            time.sleep(max(started + step / FPS - time.perf_counter(), 0))
            steps.append(seconds(envs.step, env.actions) * 1e3)
        cores = (time.process_time() - used) / duration
        return [codec, at_most(seconds_waited(envs), 0, " s"), np.median(steps), max(steps), cores]


def main():
    delta()
    lossy()
    header = ["codec", "waited", "ms a step", "longest", "cores in use"]
    table("Two 640x480 cameras at 30 Hz", header, list(map(live_row, ("jpeg", "h264"))))
