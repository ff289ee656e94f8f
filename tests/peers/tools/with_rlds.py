"""Writes and loads RLDS with TensorFlow Datasets."""

import exchange
import numpy as np


def import_tfds():
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def write(path, episodes):
    tfds = import_tfds()
    kinds = tfds.features

    class Written(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            observation = {
                "state": kinds.Tensor(shape=(3,), dtype=np.float32),
                "exact": kinds.Tensor(shape=(3,), dtype=np.float64, encoding="zlib"),
                "rounded": kinds.Tensor(shape=(3,), dtype=np.float64),
                "png": kinds.Image(shape=(64, 96, 3), encoding_format="png"),
                "jpeg": kinds.Image(shape=(None, None, 3), encoding_format="jpeg"),
                "depth": kinds.Image(shape=(64, 96, 1), dtype=np.uint16),
                "pair": kinds.Sequence(np.float32, length=2),
                "empty": kinds.Tensor(shape=(0,), dtype=np.float32),
                "metres": kinds.Image(shape=(64, 96, 1), dtype=np.float32),
            }
            steps = {
                "observation": observation,
                "action": {"move": kinds.Tensor(shape=(2,), dtype=np.float32)},
                "reward": kinds.Scalar(dtype=np.float32),
                "language_instruction": kinds.Text(),
                "raw": kinds.Tensor(shape=(), dtype=np.str_),
                "ragged": kinds.Sequence(np.int32),
                **dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_),
            }
            about = {"file": kinds.Text(), "label": kinds.ClassLabel(names=["a", "b"])}
            features = {"steps": kinds.Dataset(steps), "episode_metadata": about}
            return tfds.core.DatasetInfo(
                builder=self, features=kinds.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, dl_manager):
            halves = {"train": episodes[:3], "val": episodes[3:]}
            return {name: self._generate_examples(half) for name, half in halves.items()}

        def _generate_examples(self, chosen):
            for key, episode in enumerate(chosen):
                steps = [step_of(episode, step) for step in range(len(episode["state"]))]
                about = {"file": episode["task"], "label": "b"}
                yield key, {"steps": steps, "episode_metadata": about}

    Written(data_dir=path).download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


def step_of(episode, step):
    is_last = step == len(episode["actions"])
    state, image = episode["state"][step], episode["image"][step]
    return {
        "observation": {
            "state": state,
            "exact": state.astype(np.float64) / 3,
            "rounded": state.astype(np.float64) / 3,
            "png": image,
            "jpeg": image,
            "depth": image[..., :1].astype(np.uint16) * 200,
            "pair": state[:2],
            "empty": state[:0],
            "metres": image[..., :1].astype(np.float32) / 7,
        },
        "action": {"move": np.zeros(2, np.float32) if is_last else episode["actions"][step]},
        "reward": 1.0 if is_last else episode["rewards"][step],
        "language_instruction": episode["task"],
        "raw": b"\xff\xd8",
        "ragged": list(range(step)),
        "is_first": step == 0,
        "is_last": is_last,
        "is_terminal": is_last and episode["terminated"],
    }


def load(path):
    tfds = import_tfds()
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    episodes = tfds.builder_from_directory(path).as_dataset(split="train", read_config=in_order)
    for episode in episodes:
        episode["steps"] = next(iter(episode["steps"].batch(10**4)))
        yield dict(flattened(episode))


def flattened(tree, prefix=""):
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}/")
        else:
            array = np.asarray(value.numpy())
            is_text = array.dtype.kind in "OS"
            yield prefix + name, np.char.decode(array.astype("S"), "utf-8") if is_text else array


if __name__ == "__main__":
    exchange.main(write, load)
