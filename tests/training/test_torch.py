import subprocess
import sys

import numpy as np
import pytest

import gym_recorders as gr
from tests.comparing import assert_same
from tests.counters import record_counters
from tests.training.test_sampling import every_kind_of_batches, write_walks

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def as_numpy(tree):
    if isinstance(tree, dict):
        return {key: as_numpy(inner) for key, inner in tree.items()}
    return tree.numpy() if isinstance(tree, torch.Tensor) else list(tree)


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_data_loaders(path, context):
    windows = record_counters(path).windows(
        {"observations": [-1, 0], "actions": 0, "extras/note": 0}
    )
    workers = (
        {"num_workers": 2 if context == "fork" else 1, "multiprocessing_context": context}
        if context
        else {}
    )
    loader = torch.utils.data.DataLoader(windows, batch_size=8, **workers)
    assert_same([as_numpy(batch) for batch in loader], list(windows.batches(8, shuffle=False)))
    batches = windows.batches(8, seed=2, epochs=2)
    loader = torch.utils.data.DataLoader(batches, batch_size=None, **workers)
    assert_same([as_numpy(batch) for batch in loader], list(batches))


def test_torch_is_never_imported(path):
    record_counters(path)
    program = """
import sys, gym_recorders as gr
list(gr.open_dataset(sys.argv[1]).transitions().batches(4))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_every_way_of_sampling_in_workers(path, context):
    everything = torch.utils.data.ConcatDataset(every_kind_of_batches(write_walks(path)))
    workers = {"num_workers": 2, "multiprocessing_context": context}
    loader = torch.utils.data.DataLoader(everything, batch_size=None, **workers)
    assert_same([as_numpy(batch) for batch in loader], list(everything))


def test_a_checkpoint_holds_a_normalization(path, tmp_path):
    scale = write_walks(path).transitions(normalize={"rewards": "bounds"}).normalization["rewards"]
    torch.save({"scale": scale.to_dict()}, tmp_path / "checkpoint.pt")
    restored = gr.Normalization.from_dict(torch.load(tmp_path / "checkpoint.pt")["scale"])
    assert_same(restored.apply([0.5]), scale.apply([0.5]))


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "batch_size": None}]
)
def test_a_loaders_goals_vary_by_epoch_and_repeat_by_seed(path, options):
    windows = write_walks(path).windows({"goal": ("observations", gr.Future())})
    loader = torch.utils.data.DataLoader(windows, **{"batch_size": 16} | options)

    def epochs():
        torch.manual_seed(0)
        return [[batch["goal_offset"].tolist() for batch in loader] for _ in range(2)]

    first, second = epochs()
    assert first != second
    assert epochs() == [first, second]


def test_tensors_as_indices_and_unsigned_infos(path):
    infos = {f"u{bits}": np.full(3, 2**bits - 1, f"uint{bits}") for bits in (16, 32, 64)}
    with gr.DatasetWriter(path, None, None) as writer:
        writer.add_episode(None, None, [1, 2], terminated=True, truncated=False, infos=infos)
    windows = gr.open_dataset(path)[torch.tensor(0) :].windows({"rewards": 0, "infos": 0})
    assert len(gr.open_dataset(path)[torch.tensor(0)]) == 2
    some = torch.utils.data.Subset(windows, torch.tensor([1, 0]))
    for source in (some, torch.utils.data.ConcatDataset([some])):
        (batch,) = torch.utils.data.DataLoader(source, batch_size=2)
        assert batch["rewards"].tolist() == [2, 1]
        assert batch["infos"]["u64"].tolist() == [2**64 - 1] * 2
