"""Reads a graph's `.ir` text: a dump's own, or one that `save_graphs` wrote."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.mindspore.graph import Constant, Graph, Operation

# A statement runs to the start of the next, since a tensor's value can span lines.
_STATEMENT = re.compile(r"\n(?: {1,8}%\d+[( ]| {1,8}[Rr]eturn\(|%para\d+_|subgraph |})")
_PARAMETER = re.compile(r"%para\d+_([^\s,():]+)")
_NOTES = re.compile(r"\n {1,16}[:#] ")
_FULL_NAME = re.compile(r"^ {1,16}(?:# Fullname with scope|# [Ss]cope|): \(([^\s<(),][^\n<]*)\)\r?$", re.MULTILINE)
_UNIQUE_ID = re.compile(r'[{ ](forward_)?unique_id: "?(\w+)')
_PUNCTUATION = re.compile(r'"[^"\n]*"|[()\[\]{},]')
_TYPED = re.compile(r"\b(?:[IUF]\d\d?|Bool)\(([^()]{1,40})\)")
_SCALAR_TENSOR = re.compile(r"Tensor\(shape=\[1?], dtype=\w+, value= ?\[? ?([-+.\w]{1,40})]?\)")
_LITERAL = re.compile(r'(?:[-+.\d(), ]|e[-+]?\d|True|False|None|inf|nan){1,200}|"[^"]{0,200}"')


def parse_ir(content: bytes) -> Graph:
    text = "\n" + content.decode("utf-8-sig", errors="replace")
    graph = Graph()
    subgraphs = 0
    label = ""
    is_open = False
    starts = chain((match.start() for match in _STATEMENT.finditer(text)), [len(text)])
    for start, end in pairwise(starts):
        statement = text[start:end].strip()
        if statement.startswith("%para"):
            line = statement.partition("\n")[0]
            if match := _PARAMETER.match(line):
                graph.parameters[match[1]] = _is_persistent(line)
        elif statement.startswith("subgraph @"):
            label, _, parameters = statement.partition("\n")[0].removeprefix("subgraph @").partition("(")
            subgraphs += 1
            is_open = True
            graph.parameters |= {name: None for name in _PARAMETER.findall(parameters) if name not in graph.parameters}
        elif statement.startswith("}"):
            is_open = False
        elif statement.startswith("%"):
            operation = _operation(statement, f"{subgraphs}", graph)
            operation.subgraph = "" if label.startswith("kernel_graph") else label
            graph.operations.append(operation)
    declared = re.search(r"Total subgraphs? ?: (\d{1,9})", text[:1000])
    if is_open or not content or (declared and subgraphs < int(declared[1])):
        raise Incomplete("it ends before its graph does; copy it again from the run")
    if not subgraphs:
        raise Unreadable("it holds no MindSpore graph; copy it again from the run")
    return graph


def _is_persistent(line: str) -> bool | None:
    if "has_default" in line or "IsWeight: true" in line or "ref_key" in line:
        return True
    if "Ref[" in line or "IsWeight" not in line:
        return None
    return False


def _operation(statement: str, namespace: str, graph: Graph) -> Operation:
    match = _NOTES.search(statement)
    notes_at = match.start() if match else len(statement)
    result, _, call = statement[:notes_at].partition(" = ")
    notes = statement[notes_at:]
    callee, *arguments = _split_call(call)
    op_type = callee.removeprefix("PrimFunc_") if callee.isidentifier() else "Call"
    # Lines of types look like the line that names the node in 1.2, but only a name holds a scope.
    names = _FULL_NAME.findall(notes)
    name = names[-1] if names and ("# " in notes or "/" in names[-1]) else "Default"
    if "-op" not in name.rpartition("/")[2]:
        name = f"{'Default' if name.isdigit() else name}/{op_type}-op{len(graph.operations)}"
    ids = dict(_UNIQUE_ID.findall(call))
    inputs = [_input_key(argument, namespace, graph) for argument in arguments]
    source = notes[max(notes.find("# "), 0) :]
    key = namespace + result.partition("(")[0]
    return Operation(key, op_type, name, inputs, "", source, ids.get("", ""), ids.get("forward_", ""))


def _split_call(call: str) -> Iterator[str]:
    """Yields the callee, then each argument."""
    depth = start = 0
    in_arguments = False
    for token in _PUNCTUATION.finditer(call):
        mark = token[0]
        if mark in "([{":
            depth += 1
        elif mark in ")]}":
            depth -= 1
        if in_arguments and depth == 0:
            if last := call[start : token.start()].strip():
                yield last
            return
        if depth == 1 and mark == ("," if in_arguments else "("):
            yield call[start : token.start()].strip()
            start = token.end()
            in_arguments = True
    if not in_arguments:
        yield ""


def _input_key(argument: str, namespace: str, graph: Graph) -> str:
    if match := _PARAMETER.match(argument):
        return match[1]
    if argument.startswith("%"):
        return namespace + argument
    key = f"={argument[:300]}"
    if key not in graph.constants:
        scalar = _SCALAR_TENSOR.fullmatch(argument)
        value = _printed(scalar[1] if scalar else argument[:300])
        graph.constants[key] = Constant("", value, argument.startswith("Tensor("))
    return key


def _printed(literal: str) -> str | None:
    if not literal.startswith('"'):
        for spelling, value in ("Bool(1)", "True"), ("Bool(0)", "False"), ("true", "True"), ("false", "False"):
            literal = literal.replace(spelling, value)
    literal = _TYPED.sub(r"\1", literal)
    if not _LITERAL.fullmatch(literal):
        return None
    if literal.startswith('"'):
        return repr(literal[1:-1])
    is_one_tuple = literal.startswith("(") and literal != "()" and "," not in literal
    return f"{literal[:-1]},)" if is_one_tuple else literal
