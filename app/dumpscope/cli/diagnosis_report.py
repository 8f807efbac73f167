"""A diagnosis for a terminal. The origin fits one screen of 80 by 24, the source line first."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from dumpscope.cli.terminal import plain
from dumpscope.model.diagnosis import Diagnosis, Operand, Origin, OtherOrigin, SetAside
from dumpscope.model.findings import Finding
from dumpscope.model.jobs import Coverage
from dumpscope.model.nodes import Source
from dumpscope.model.tensors import is_operation
from dumpscope.model.wording import counted, file_and_line, numbered

_WIDTH = 80
# The prompt takes the screen's last line.
_HEIGHT = 23
_LABEL = 11
_MOST_INPUTS = 3
_MOST_GROUPS = 3
_MOST_STEPS = 3
_MOST_OTHERS = 2
_MOST_REMARKS = 3
_LONGEST_NAME = 240
_SHORT_NAME = 40
# The rows that are never shortened to make room.
_WHOLE = ("Cause", "Advice", "Or")
_REASONS = {
    "loss_scaling": "skipped by the loss scaler",
    "bound": "Inf placed as a limit",
    "buffer": "uninitialised buffer",
    "replaced": "replaced data",
    "discarded": "selected away",
    "logged": "only logged",
    "recurring": "there from the start",
}

#: Text and its style.
_Line = tuple[str, str]
#: A label, its text, and how many lines that may take.
_Row = tuple[str, str, int]


def render(diagnosis: Diagnosis, coverage: Coverage) -> Text:
    """Findings come under the origin, or else first."""
    origin = diagnosis.origin
    head = [*_source(origin.source), ("", ""), *_event(origin)] if origin else [_all_clear(diagnosis)]
    caveats = [*diagnosis.notes, *(each for each in (origin.inferred if origin else ()) if each not in diagnosis.notes)]
    caveats = [each for each in caveats if not (origin and each in origin.alternatives)]
    if diagnosis.verdict == "incomplete":  # its reasons follow the report
        caveats = [each for each in caveats if each not in diagnosis.reasons]
    rows = [*(_details(origin) if origin else ()), *_others(diagnosis.other_origins), *_set_aside(diagnosis.set_aside)]
    rows += [("Note", " ".join(caveats), 4)] if caveats else []
    rows += [] if origin else _about_findings(diagnosis)
    body = _labelled(_fitted([*rows, ("Read", _covered(coverage), 2)], _HEIGHT - len(head) - 1))
    findings = [line for each in diagnosis.findings for line in _finding(each)]
    for remark in diagnosis.remarks[:_MOST_REMARKS]:
        where = f" ({file_and_line(remark.source)})" if remark.source else ""
        findings += [Text(), *_labelled(_wrapped("Remark", f"{remark.explanation}{where} {remark.advice}", 6))]
    top = [Text(text, style) for text, style in head]
    return Text("\n").join([*top, Text(), *body, *findings] if origin else [*top, *findings, Text(), *body])


def _labelled(lines: Sequence[str]) -> list[Text]:
    return [Text.assemble((line[:_LABEL], "dim"), line[_LABEL:]) for line in lines]


def _finding(finding: Finding) -> list[Text]:
    first, last = finding.iterations
    when = f"iteration {first}" if first == last else f"iterations {first}-{last}"
    head = [(f"Finding: {finding.kind}, {when}, {numbered('rank', finding.ranks)}", "bold red")]
    head += _source(finding.source) if finding.source else ()
    library = finding.library_source
    rows = [("Library", f"{file_and_line(library)}  {library.code}", 2)] if library else []
    rows += ("Cause", finding.explanation, 8), ("Advice", finding.advice, 4)
    return [Text(), *(Text(*each) for each in head), *_labelled([line for row in rows for line in _wrapped(*row)])]


def _about_findings(diagnosis: Diagnosis) -> Iterator[_Row]:
    if (more := len(diagnosis.remarks) - _MOST_REMARKS) > 0:
        yield "Also", f"--json lists {counted(more, 'more remark')}", 1
    if diagnosis.silenced:
        yield "Silenced", counted(diagnosis.silenced, "finding"), 1
    if groups := diagnosis.not_applied:
        count = sum(len(each.kinds) for each in groups)
        yield "Not tried", f"{counted(count, 'kind')} of silent fault, which --json lists. {groups[0].advice}", 3


def _all_clear(diagnosis: Diagnosis) -> _Line:
    if diagnosis.findings:
        return f"{counted(len(diagnosis.findings), 'finding')}. No NaN or Inf did harm.", "bold red"
    if diagnosis.verdict != "clean":
        return "No fault found in what could be checked.", "bold yellow"
    if diagnosis.set_aside:
        return "No fault found: every NaN and Inf was expected.", "bold green"
    return "No fault found, and no NaN or Inf.", "bold green"


def _source(source: Source | None) -> Iterator[_Line]:
    if source is None:
        yield "The dump records no source line for this.", "bold"
        return
    yield _ending(f"{source.file}:{source.line}", _WIDTH), "bold"
    near = {line.number: line.text for line in source.lines if abs(line.number - source.line) <= 1}
    near = near or {source.line: source.code}
    texts = textwrap.dedent("\n".join(plain(text.expandtabs(4)) for text in near.values())).split("\n")
    for number, text in zip(near, texts, strict=True):
        here = number == source.line
        line = f"{'>' if here else ' '} {number:>{len(str(max(near)))}} | {text}"
        yield line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "...", "bold red" if here else "dim"


def _event(origin: Origin) -> Iterator[_Line]:
    when = "no iteration" if origin.iteration is None else f"iteration {origin.iteration}"
    what = {"operation": "Origin", "input": "Bad input", "parameter": "Bad parameter"}[origin.kind]
    yield f"{'First seen' if origin.alternatives else what}: {when}, rank {origin.rank}", "bold"
    name = _ending(origin.node, _LONGEST_NAME)
    yield from ((name[start : start + _WIDTH], "bold") for start in range(0, len(name), _WIDTH))


def _details(origin: Origin) -> Iterator[_Row]:
    tensor = origin.tensor
    first = f", first at {origin.positions[0].index}" if origin.positions and tensor.shape else ""
    if origin.module:
        yield "Module", _ending(origin.module, _WIDTH - _LABEL), 1
    if origin.parameter:
        is_own = origin.positions and (origin.kind == "parameter" or tensor.role == "optimizer_state")
        element = str(origin.positions[0].index) if is_own and tensor.shape else ""
        yield "Parameter", _ending(origin.parameter + element, _WIDTH - _LABEL), 1
    if library := origin.library_source:
        yield "Library", f"{file_and_line(library)}  {library.code}", 2
    if origin.kind == "operation":
        yield "Holds" if origin.alternatives else "Made", f"{origin.holds}{first}", 2
    elif origin.parameter:
        yield "Arrived", f"{origin.holds}{first}", 2
    else:
        value = tensor.node if tensor.node != origin.node else f"{tensor.io} {tensor.slot}"
        value = f"the model's argument {origin.argument}" if origin.argument else value
        rows = f", {numbered('row', origin.rows)}" if origin.rows else ""
        yield "Arrived", f"{origin.holds}{first}, in {value}{rows}", 2
    yield from (("Or", each, 3) for each in origin.alternatives)
    if origin.cause:
        yield "Cause", f"likely {origin.cause}", 3
    if origin.advice:
        yield "Advice", origin.advice, 2
    if forward := [each.node for each in origin.forward if each.node]:
        yield "Forward", ", ".join(forward), 2
    if origin.trace:
        yield "Context", origin.trace.text, 2
    operands = [each for each in origin.inputs if each.tensor][:_MOST_INPUTS]
    yield from (("" if place else "Inputs", _operand(each), 1) for place, each in enumerate(operands))
    if run_up := origin.run_up:
        sizes = f"{run_up.points[0].abs_max:.3g} to {run_up.points[-1].abs_max:.3g}"
        yield "Growth", f"{sizes} over {len(run_up.points)} {run_up.over}, about {run_up.ratio:.2g} times each", 1
    if spread := _spread(origin):
        yield "Then", spread, 2
    if reached := origin.ranks_reached:
        ways = (
            f"rank {each.rank} {'got it from' if each.received else 'made its own at'} {_short(each.node)}"
            for each in reached
        )
        yield "Ranks", "; ".join(ways), 2


def _operand(operand: Operand) -> str:
    assert operand.tensor
    tensor, summary = operand.tensor, operand.tensor.summary
    parts = [f"{operand.slot}: {tensor.dtype} {tensor.shape}"]
    if summary is None:
        return f"{parts[0]}, unreadable"
    if summary.min is not None and summary.max is not None:
        parts.append(f"{summary.min:.4g} to {summary.max:.4g}")
    marks = {"NaN": summary.has_nan, "+Inf": summary.has_pos_inf, "-Inf": summary.has_neg_inf}
    parts += [f"has {name}" for name, held in marks.items() if held]
    return ", ".join(parts + ([counted(summary.zero_count, "zero")] if summary.zero_count else []))


def _spread(origin: Origin) -> str:
    """The outcome comes first, since a full screen cuts a row's end."""
    path = origin.path
    parts = []
    if path.reaches_weights is not None and origin.kind != "parameter":
        parts.append("it reached the weights" if path.reaches_weights else "the weights stayed finite in that step")
    if absorbed := origin.vanished_in:
        parts.append(f"it vanished in {absorbed[0].op_type}")
    if path.infected > 1:
        infected = (each for each in path.nodes if each.state == "infected")
        types = [*dict.fromkeys(each.op_type if is_operation(each.op_type) else _short(each.node) for each in infected)]
        kind = "operation" if origin.tensor.op_type else "tensor"
        named = f" ({', '.join(types[:_MOST_STEPS])})" if types else ""
        parts.append(f"it spread to {counted(path.infected - 1, f'more {kind}')}{named}")
    return "; ".join(parts)


def _others(others: Sequence[OtherOrigin]) -> Iterator[_Row]:
    for place, other in enumerate(others[:_MOST_OTHERS]):
        source = other.library_source or other.source
        where = other.parameter or other.module or (file_and_line(source) if source else "")
        effect = {"harm": "", "swallowed": ", became finite again", "unknown": ", effect unknown"}[other.effect]
        text = f"{_short(other.node)}{where and f' in {where}'}, iteration {other.iteration}{effect}"
        more = len(others) - _MOST_OTHERS if place == _MOST_OTHERS - 1 else 0
        yield "" if place else "Also", text + (f"; --json lists {more} more" if more > 0 else ""), 2


def _set_aside(groups: Sequence[SetAside]) -> Iterator[_Row]:
    shown = groups if len(groups) <= _MOST_GROUPS else groups[: _MOST_GROUPS - 1]
    for place, group in enumerate(shown):
        text = f"{_REASONS.get(group.reason, group.reason)}: {counted(group.tensors, 'tensor')}"
        if group.iterations:
            text += f", {numbered('iteration', group.iterations)}"
        if group.reason != "loss_scaling":
            source = group.library_source or group.source
            text += f", from {file_and_line(source) if source else _ending(_short(group.node), _SHORT_NAME)}"
        yield "" if place else "Set aside", text, 2
    if len(shown) < len(groups):
        yield "", f"and {len(groups) - len(shown):,} more groups; --json lists them", 1


def _covered(coverage: Coverage) -> str:
    counts = {
        "with statistics only": coverage.statistics_only,
        "that may or may not be finite": coverage.undecided,
        "unreadable": coverage.unreadable,
    }
    return ", ".join([counted(coverage.checked, "tensor"), *(f"{n:,} {what}" for what, n in counts.items() if n)])


def _fitted(rows: Sequence[_Row], height: int) -> list[str]:
    """Takes lines from the longest rows, then drops further inputs and groups, then the rows before the last."""
    for most in (4, 3, 2, 1):
        lines = [line for row in rows for line in _wrapped(*row[:2], row[2] if row[0] in _WHOLE else min(row[2], most))]
        if len(lines) <= height:
            return lines
    lines = [
        line for label, text, room in rows if label for line in _wrapped(label, text, room if label in _WHOLE else 1)
    ]
    return [*lines[:-1][: height - 1], lines[-1]]


def _wrapped(label: str, text: str, most: int) -> list[str]:
    return textwrap.wrap(
        plain(text),
        _WIDTH,
        initial_indent=label.ljust(_LABEL),
        subsequent_indent=" " * _LABEL,
        max_lines=most,
        placeholder=" ...",
        break_on_hyphens=False,
    )


def _short(node: str) -> str:
    return node.rpartition("/")[2]


def _ending(text: str, width: int) -> str:
    """A path's or a name's end is what tells it apart."""
    text = plain(text)
    return text if len(text) <= width else "..." + text[3 - width :]
