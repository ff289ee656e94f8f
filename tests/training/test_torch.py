import subprocess
import sys

import pytest

from tests.comparing import assert_same
from tests.counters import record_counters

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
