"""The `Format` interface, and the plain records into which a format turns a directory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import Io, Role
from dumpscope.storage.files import Entry, Files
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.stats import TensorStats

#: Stands for a constant's iteration, which the API gives as null. It sorts before `init`.
CONSTANT_ITERATION = -2
#: A tensor whose place in the execution is not recorded has a position from here on.
UNORDERED = 2**62


class Folder(NamedTuple):
    """A directory that holds tensors: the unit of listing, and of noticing change."""

    path: str
    """Relative to the dump."""
    iteration: int | None
    """None, like `rank`, where only the files' names tell."""
    rank: int | None
    net: str = ""
    graph: int = 0
    structure: tuple[str, ...] = ()
    """The files that give its nodes, edges and stacks. Some may not exist."""
    side_files: tuple[str, ...] = ()
    """Files, or folders of files, elsewhere that `Format.read` also rests on. Some may not exist."""
    side_names: tuple[str, ...] = ()
    """For `Format.read`: the names in the folder that `Format.is_side_file` accepts, which spares it a listing."""
    may_be_empty: bool = False
    """Its side files hold tensors too, so it is read even if it has no files, or does not exist."""

    @property
    def has_own_structure(self) -> bool:
        """Whether its structure's files lie in it. They then describe its step alone, and `Format.read` reads them."""
        return bool(self.structure) and all(path.startswith(f"{self.path}/") for path in self.structure)


class TensorRecord(NamedTuple):
    """One tensor as its format describes it."""

    source: str
    """The name of the entry that declares this tensor."""
    part: str
    """Tells the tensors of one source apart, and stays the same when the source is written again."""
    label: str
    """The node as the file names it. The structure gives its full name; without one, this is the name."""
    op_type: str
    role: Role
    io: Io
    slot: str
    iteration: int
    rank: int
    position: int | None
    """Grows with execution within an iteration and rank. None takes the node's `order` from the structure."""
    timestamp: int | None
    encoding: Encoding
    offset: int | None
    """Where the values start in the file. None for a tensor with statistics only."""
    stamp: int
    """Of the file that holds the values; for statistics only, any number that changes when they do."""
    file: str | None = None
    """The file that holds the values, relative to the folder, when that is not the source."""
    stats: TensorStats | None = None
    """The recorded statistics of a tensor without values."""
    overflowed: bool = False
    """The device reported an overflow in this tensor's operation."""


class Problem(NamedTuple):
    """A file that could not be used, and why."""

    file: str
    """Relative to the dump."""
    reason: str
    source: str = ""
    """The name of the entry whose reading found it."""
    incomplete: bool = False
    """The file ends early or is not there yet, so in a live dump it waits."""
    step: tuple[int | None, int | None] | None = None
    """The iteration and rank that it concerns, where no folder gives them. None for one of them stands for any."""

    @classmethod
    def from_error(cls, file: str, error: Unreadable, source: str = "") -> "Problem":
        return cls(file, error.detail, source, isinstance(error, Incomplete))


class StatisticsTable(NamedTuple):
    """All tensors of a folder that holds statistics only, in execution order. The columns are `TensorRecord`'s."""

    source: str
    label: list[str]
    op_type: list[str]
    role: list[Role]
    io: list[Io]
    slot: list[str]
    encoding: list[Encoding]
    timestamp: Array | None
    overflowed: Array
    stats: Array
    """See `stats_columns`."""
    layout: str | None = None
    """Where it is known: a key that is equal for tables with the same labels, types, roles, ios and slots."""
    in_place: str | None = None
    """A recording's digest of the step. The catalog then reads the figures from the dump, and keeps no copy."""


class PackedStructure(NamedTuple):
    """See `packed_structures`."""

    digest: str
    data: bytes
    problems: list[Problem]


@dataclass
class FolderContents:
    """What reading some of a folder's files yields. Its tensors are either in `tensors` or in `table`."""

    tensors: list[TensorRecord] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    table: StatisticsTable | None = None
    structure: PackedStructure | None = None
    """Of a folder that `has_own_structure`."""
    arguments: bytes | None = None
    """Its nodes' scalar arguments, packed. They vary from step to step, so the structure leaves them out."""


class Frame(NamedTuple):
    """One line of a source stack."""

    file: str
    line: int
    code: str
    function: str = ""


#: Innermost frame first.
Stack = tuple[Frame, ...]
#: Scalar arguments: each slot with its value, as Python would print it.
Arguments = Sequence[tuple[str, str]]


class Edge(NamedTuple):
    """A recorded input of a node."""

    slot: str
    """The consumer's input slot."""
    producer: str
    """A full name."""
    producer_slot: str


class NodeRecord(NamedTuple):
    """One node of a structure."""

    name: str
    op_type: str
    graph: int = 0
    labels: tuple[str, ...] = ()
    """How this graph's files may name the node, besides by `name`."""
    role: Role | None = None
    """Overrides the role that `read` inferred from the files alone."""
    order: int | None = None
    """Its place in the planned or recorded execution."""
    parent: str | None = None
    """The module that it ran inside, where the dump records nesting."""
    inputs: tuple[Edge, ...] = ()
    arguments: Arguments = ()
    stack: Stack = ()
    forward: tuple[str, ...] = ()
    """For a backward operation: the full names of the forward operations that it came from."""
    forward_stacks: tuple[Stack, ...] = ()
    """Their stacks, which a dump may give without the names."""
    subgraph: str = ""
    """The label of the function graph around it, with the compiler's trace markers."""
    facts: tuple[tuple[str, str], ...] = ()
    """What else a recording says of it, such as its `kind` if it is no operation."""


@dataclass
class Structure:
    """Nodes, edges and source lines, as one rank ran them."""

    nodes: list[NodeRecord] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    """`recorded` for a recording's; then `operations` if it has all of those, and `unfinished` after an exception."""


@dataclass
class Layout:
    """The folders of a dump."""

    folders: list[Folder] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """Folders that could not be listed, and files or steps that are missing or not read."""


class Format(Protocol):
    """One layout. Every method is a pure function of the files, so it can run on any worker.

    None of them raises for a bad file: each such file becomes one `Problem`.
    """

    name: str
    looks_for: str
    """What marks this layout, for the message about a directory that has none."""
    how_to_record_values: str
    """For the message to someone who asks a statistics-only dump for values."""

    def layout(self, files: Files) -> Layout:
        """The dump's folders, found through `files.names`. It opens no file of tensors."""

    def reads(self, name: str) -> bool:
        """Whether a file of this name, in one of the folders, may hold tensors or bear on them."""

    def is_side_file(self, name: str) -> bool:
        """Whether a file of a folder bears on its other files, so that a change to it has them all read again."""

    def parses_whole(self, name: str) -> bool:
        """Whether `read` parses all of a file of this name, and not just its header."""

    def read(self, files: Files, folder: Folder, entries: Sequence[Entry], opaque_dtype: str | None) -> FolderContents:
        """The tensors that some of a folder's files declare. Reads headers, never values.

        `entries` may hold side files and unrelated files. `opaque_dtype` is the registration's type for untyped items.
        """

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        """What the files of a `Folder.structure` say, where several folders share them."""


class Structured(Format, Protocol):
    """A format that can be recognised from its folders, unlike `plain`."""

    def recognises(self, files: Files, path: str) -> bool:
        """Whether `path` is the top of such a dump. It looks at few folders, however large the dump."""
