"""Conditions across ranks, in checks that take several batches."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from dumpscope.catalog import tensors
from dumpscope.checks import job, related_tensors

RANKS, WEIGHTS = 6, 4


@pytest.mark.parametrize("room", [0, 2 * RANKS, RANKS * WEIGHTS])
def test_peers_are_loaded_once_an_iteration_as_far_as_there_is_room(api, tmp_path, monkeypatch, room):
    odd = [("w1", 0, 0), ("w3", 0, 4), ("w1", 1, 5)]
    for step, rank in np.ndindex(2, RANKS):
        weights = {f"w{n}": np.full(2, 1.0 + step + ((f"w{n}", step, rank) in odd)) for n in range(WEIGHTS)}
        save_file(weights, tmp_path / f"model_step{step}_rank{rank}.safetensors")
    loaded, of_nodes = [], tensors.of_nodes

    def counting(*arguments):
        loaded.append(of_nodes(*arguments))
        return loaded[-1]

    monkeypatch.setattr(tensors, "of_nodes", counting)
    monkeypatch.setattr(job, "BATCH_TENSORS", WEIGHTS)
    monkeypatch.setattr(related_tensors, "_MOST_KEPT_PEERS", room)
    _, hits = api.check(api.register(tmp_path), "rank_mismatch")
    assert [(hit["tensor"]["node"], hit["tensor"]["iteration"], hit["tensor"]["rank"]) for hit in hits] == odd
    assert sum(map(len, loaded)) == 2 * (room + RANKS * (RANKS * WEIGHTS - room))
