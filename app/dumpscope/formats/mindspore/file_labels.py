"""Works out the labels by which a dump's file names refer to the operations of its graphs."""

from collections import Counter
from collections.abc import Iterable

from dumpscope.formats.mindspore.file_names import flattened, is_number
from dumpscope.formats.mindspore.graph import Graph


class Labels:
    """Gives each operation the labels that file names may use for it. Call `of` for every graph, by ascending id.

    Up to MindSpore 2.0 a file keeps its operation's number. Later versions count `-opN` for each scope and type, and
    count again after saving the graphs, through all of them in order.
    """

    def __init__(self, graphs: Iterable[Graph | None]) -> None:
        self._renumbered = any(graph and _counts_per_scope(graph) for graph in graphs)
        self._counters: Counter[str] = Counter()
        self._lost_count = False

    def of(self, graph: Graph | None) -> list[tuple[str, ...]]:
        """The labels of each of the graph's operations."""
        if graph is None:
            self._lost_count = True
            return []
        names = [operation.name for operation in graph.operations]
        last_parts = Counter(name.rpartition("/")[2] for name in names)
        stems = Counter(name.rpartition("-op")[0] for name in names)
        labels = []
        for name in names:
            last_part = name.rpartition("/")[2]
            stem, _, number = name.rpartition("-op")
            spellings = [last_part] if last_parts[last_part] == 1 and last_part != name else []
            if not (self._renumbered and stem and is_number(number)):
                spellings.append(flattened(name))
            else:
                renamed = f"{stem}-op{self._counters[stem]}"
                self._counters[stem] += 1
                # If the count is in doubt, a label could match a sibling's file, and give it the wrong source line.
                if stems[stem] == 1 or not (self._lost_count or graph.names_only):
                    spellings += [flattened(renamed), renamed]
            labels.append(tuple(spellings))
        return labels


def _counts_per_scope(graph: Graph) -> bool:
    return sum(operation.name.endswith("-op0") for operation in graph.operations) > 1
