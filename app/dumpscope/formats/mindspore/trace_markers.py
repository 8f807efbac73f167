"""Decodes the symbols that MindSpore's compiler puts in names to mark branches, loops and the backward pass."""

import re
from itertools import pairwise

from dumpscope.model.nodes import Marker, Trace

_MEANINGS = {
    "✓": "the true branch",
    "✗": "the false branch",
    "↰": "the true side of a conditional expression",
    "↱": "the false side of a conditional expression",
    "↓": "the code after a branch",
    "↓↓": "the code after the loop",
    "2↓": "the code after the loop",
    "⤾": "the loop header",
    "↵": "the loop header",
    "⥁": "the loop body",
    "↻": "the loop body",
    "@": "the iterator",
    "Φ": "the value merged across branches",
    "ф": "the value merged across branches",
    "▶": "forward pass",
    "▸": "forward pass",
    "◀": "backward pass",
    "◂": "backward pass",
    "▲": "forward call",
    "▼": "backward call",
    "∇": "gradient seed",
    "▽": "gradient seed",
    "equiv": "the equivalent",
    "L-": "the combination of alike graphs",
    "G-": "the list comprehension",
}
_CONTROL_FLOW = set("✓✗↰↱↓⤾↵⥁↻") | {"↓↓", "2↓"}
_KNOWN = "|".join(sorted(map(re.escape, _MEANINGS.keys() - {"equiv"}), key=len, reverse=True))
_TOKEN = re.compile(rf"(?P<known>{_KNOWN}|equiv(?!al)_?)|(?P<number>\d+)_|(?P<unknown>[^\w\x00-\x7f])")
_LONGEST_LABEL = 1000


def decode(label: str) -> Trace | None:
    """Returns None for a label without markers. A number alone is not one, since ordinary names begin with them too."""
    markers: list[Marker] = []
    phrases: list[tuple[str, bool]] = []
    unknown, at = "", 0
    while found := _TOKEN.match(label, at, _LONGEST_LABEL):
        at, marker = found.end(), found[0]
        if found["number"]:
            markers.append(Marker(marker=marker, meaning=f"specialisation number {found['number']}"))
        elif found["known"]:
            meaning = _MEANINGS[marker.rstrip("_")]
            markers.append(Marker(marker=marker, meaning=meaning))
            phrases.append((meaning, marker in _CONTROL_FLOW))
        else:
            unknown += marker
    if not phrases:
        return None
    subject = unknown + label[at:]
    text = phrases[0][0]
    nested = False
    for (_, was_control_flow), (meaning, is_control_flow) in pairwise(phrases):
        nested = was_control_flow and is_control_flow
        text += f", in {meaning}" if nested else f" of {meaning}"
    if subject:
        text += f", of {subject}" if nested else f" of {subject}"
    return Trace(label=label, markers=markers, subject=subject, text=text)


def trace_of(name: str, subgraph: str) -> Trace | None:
    """Decodes the label of the function graph around a node, or else the first marked part of the node's name."""
    return next(filter(None, map(decode, [subgraph, *name.split("/")])), None)
