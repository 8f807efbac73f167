"""A made-up training run in MindSpore's layout, whose faults are known because they are planted."""

import io
import os
import random
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Training(NamedTuple):
    dump: Path
    nodes: int
    fault_share: float
    elements: int = 64

    def file(self, iteration: int, node: int) -> str:
        return f"rank_0/Net/0/{iteration}/Add.Add-op{node}.0.0.{node + 1}.output.0.DefaultFormat.npy"

    def faults(self, iterations: Iterable[int]) -> list[str]:
        """The files that hold a NaN, in execution order."""
        return [self.file(iteration, node) for iteration in iterations for node in self._faulty_nodes(iteration)]

    def link(self, iterations: Iterable[int]) -> None:
        """Makes a large dump quickly: an iteration's files are hard links to a sound one and a faulty one."""
        for iteration in iterations:
            first: dict[bool, Path] = {}
            for file, faulty in self._files(iteration):
                if faulty in first:
                    os.link(first[faulty], file)
                else:
                    file.write_bytes(self._content(faulty))
                    first[faulty] = file

    def write(self, iterations: Iterable[int], seconds_each: float = 0) -> None:
        """Writes as a live run does: each file lies half-written for its share of the iteration's time."""
        for iteration in iterations:
            for file, faulty in self._files(iteration):
                content = self._content(faulty)
                with file.open("wb", buffering=0) as stream:
                    stream.write(content[: len(content) // 2])
                    time.sleep(seconds_each / self.nodes)
                    stream.write(content[len(content) // 2 :])

    def _faulty_nodes(self, iteration: int) -> list[int]:
        return sorted(random.Random(iteration).sample(range(self.nodes), round(self.nodes * self.fault_share)))

    def _files(self, iteration: int) -> list[tuple[Path, bool]]:
        faulty = set(self._faulty_nodes(iteration))
        (self.dump / self.file(iteration, 0)).parent.mkdir(parents=True)
        return [(self.dump / self.file(iteration, node), node in faulty) for node in range(self.nodes)]

    def _content(self, faulty: bool) -> bytes:
        values = np.ones(self.elements, np.float32)
        values[-1] = np.nan if faulty else 0
        np.save(buffer := io.BytesIO(), values)
        return buffer.getvalue()


def files_of(hits: Iterable[Any]) -> list[str]:
    return [hit["tensor"]["file"] for hit in hits]
