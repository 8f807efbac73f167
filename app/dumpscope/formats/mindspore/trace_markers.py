"""Decodes the marks that MindSpore's compiler puts before the name of a function graph or a value."""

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
_PLACES = set("✓✗↰↱↓⤾↵⥁↻") | {"↓↓", "2↓"}
_KNOWN = "|".join(sorted(map(re.escape, _MEANINGS.keys() - {"equiv"}), key=len, reverse=True))
_TOKEN = re.compile(rf"(?P<known>{_KNOWN}|equiv(?!al)_?)|(?P<number>\d+)_|(?P<unknown>[^\w\x00-\x7f])")
_LONGEST_LABEL = 1000


def decode(label: str) -> Trace | None:
    """None for a label without markers. Numbers alone are none, since ordinary names begin with them too."""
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
            phrases.append((meaning, marker in _PLACES))
        else:
            unknown += marker
    if not phrases:
        return None
    subject = unknown + label[at:]
    text, nested = phrases[0][0], False
    for (_, was_place), (meaning, is_place) in pairwise(phrases):
        nested = was_place and is_place
        text += f", in {meaning}" if nested else f" of {meaning}"
    text += f"{',' if nested else ''} of {subject}" if subject else ""
    return Trace(label=label, markers=markers, subject=subject, text=text)


def trace_of(name: str, subgraph: str) -> Trace | None:
    """From the function graph around a node, or else from the first marked part of its name."""
    return next(filter(None, map(decode, [subgraph, *name.split("/")])), None)
