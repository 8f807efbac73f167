"""Turns the operator calls that the dispatch mode sees into nodes with edges."""

from __future__ import annotations

import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from threading import RLock, get_ident
from typing import Any

import torch

from . import torch_internals
from .measurements import Measurements, readable
from .memory import Memory
from .operators import ALLOCATES, COMMUNICATES, VIEWS, Operator, Slot, operator_of
from .records import BACKWARD, FORWARD, UPDATE, Facts, Node, Value
from .stacks import Scope, Stacks

_Tensor = torch.Tensor
_SCALARS = (int, float, bool, str, complex, torch.dtype)
_LONGEST_ARGUMENT = 200
# A larger tensor that rows are picked from is the data set, which is not read again for every batch.
_LARGEST_PICKED = 1 << 22
# Autograd detaches what it saves, which cuts nothing. Only the program's line tells its own calls from those.
_DETACHES = re.compile(r"detach|\.data\b")
_TRACKED: Facts = (("grad", "tracked"),)
_NOT_TRACKED: Facts = (("grad", "off"),)
_DETACHED: Facts = (("grad", "detached"),)

#: A node, and the tensors that its operation is about to write in place.
_Begun = tuple[Node, list[Any]]


def _tensors(value: Any, slot: str) -> list[tuple[str, Any]]:
    """The readable tensors in an argument or a result, each with its slot."""
    if isinstance(value, _Tensor):
        dense = readable(value)
        return [] if dense is None else [(slot, dense)]
    if isinstance(value, (list, tuple)):
        return [each for place, item in enumerate(value) for each in _tensors(item, f"{slot}.{place}".lstrip("."))]
    return []


class Operations:
    """Appends to `nodes` while it is `on`. `scopes` is the session's list."""

    def __init__(
        self,
        measurements: Measurements,
        stacks: Stacks,
        scopes: list[Scope],
        add_note: Callable[..., None],
        fail: Callable[[Exception], None],
    ) -> None:
        self.nodes: list[Node] = []
        self.memory = Memory(measurements, self._add_implied)
        self.wanted = False
        """Whether any iteration may have operations."""
        self.on = False
        self.room = 0
        """It turns itself off at this many nodes."""
        self.thread = 0
        self.builds_graph_in_backward = False
        self._measurements = measurements
        self._stacks = stacks
        self._scopes = scopes
        self._add_note = add_note
        self._fail = fail
        self._mode = torch_internals.DispatchMode(self._dispatch)
        self._lock = RLock()  # each device's backward pass has its own thread
        self._stack = 0
        self._forward: dict[int, Node] = {}
        """By the number of the autograd node that it made."""
        self._next_number = 0
        self._wrote_in_place: Node | None = None
        self._just_ran: tuple[Callable[[], Any], Node] | None = None
        self._collectives: Counter[str] = Counter()
        self._placements: tuple[Any, Facts] = None, ()

    def switch(self, on: bool, in_call: bool = False) -> None:
        if on and not self.on:
            self.memory.forget()
            self._next_number = torch_internals.next_autograd_number()
        self.on = on
        self._mode.switch(on, in_call)

    def forget(self) -> None:
        """After some of `nodes` were written and removed."""
        left = set(map(id, self.nodes))
        self._forward = {number: node for number, node in self._forward.items() if id(node) in left}
        self._wrote_in_place = None
        self._collectives.clear()
        self.memory.forget()

    def drop(self) -> None:
        """For an iteration whose operations cannot be whole."""
        for node in self.nodes:
            node.among_operations = False

    def read(self, tensor: Any, stack: int) -> Value:
        """For an entry of the light record."""
        self._stack = stack
        return self.memory.read(tensor)

    def _dispatch(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not self.on or torch_internals.is_faking():
            return function(*args, **kwargs)
        if self._just_ran:
            self._guard_derivative()
        # A process group's threads inherit the mode.
        if get_ident() != self.thread and not torch_internals.in_backward():
            return function(*args, **kwargs)
        if types and any(map(torch_internals.has_own_dispatch, types)):
            placements = [str(each.placements) for each in args if hasattr(type(each), "placements")]
            self._placements = function, (("placements", "; ".join(placements)),) if placements else ()
            return NotImplemented  # the subclass goes first, and what it does with plain tensors comes here
        begun: list[_Begun] = []
        operator = None
        try:
            if operator := operator_of(function):
                with self._lock:
                    self._stack = self._stacks.capture(sys._getframe(2), self._scopes[-1])
                    begun = self._begin(function, operator, args, kwargs)
        except Exception as error:
            self._fail(error)
        try:
            result = function(*args, **kwargs)
        except Exception:
            for node, _ in begun:
                node.facts += (("raised", "True"),)
                self.nodes.append(node)
            raise
        try:
            if begun and operator:
                with self._lock:
                    self._end(operator, begun, result)
            if operator and operator.takes_part and len(self._scopes) == 1:
                self._note_part(args[0], result)
        except Exception as error:
            self._fail(error)
        return result

    def _begin(self, function: Any, operator: Operator, args: Any, kwargs: Any) -> list[_Begun]:
        if len(self.nodes) >= self.room:
            self.on = False
            return []
        if operator.kind == ALLOCATES:
            return [(self._node(operator.type), [])]
        if (operator.kind == VIEWS or operator.picks_rows) and not self._is_followed(operator, args[0]):
            return []
        given = [*zip(operator.slots, args), *((operator.by_name[name], value) for name, value in kwargs.items())]
        calls = [given]
        if operator.is_list_wise:
            calls = [
                [(slot, value[place] if isinstance(value, (list, tuple)) and value else value) for slot, value in given]
                for place in range(len(args[0]))
            ]
        begun = [self._begin_one(operator, each) for each in calls]
        if self._placements[0] is function:
            for node, _ in begun:
                node.facts += self._placements[1]
            self._placements = None, ()
        if (
            operator.type == torch_internals.SOFTMAX
            and begun[0][0].inputs
            and args[0].numel()
            and args[0].dim()
            and not args[0].is_nested
        ):
            begun[0][0].row_maxima = self._measurements.measure(args[0].detach().amax(args[1]), 0, save=False)
        if operator.kind == COMMUNICATES:
            self._number_collective(begun[0][0], given)
        if begun:
            self._link_to_autograd(begun[0][0], bool(begun[0][1]))
        return begun

    def _is_followed(self, operator: Operator, source: Any) -> bool:
        """A view needs no node where its source would have to be measured for it alone."""
        found = _tensors(source, "")
        if not found:
            return False
        if operator.type == "detach":
            is_own = source.requires_grad and self._scopes[-1].phase == FORWARD
            return bool(is_own and _DETACHES.search(self._stacks.code_at(self._stack)))
        tensor = found[0][1]
        if self.memory.known(tensor):
            return True
        if operator.picks_rows or operator.type in ("expand", "unsqueeze"):  # which show what a loss broadcasts
            return bool(source.requires_grad or tensor.numel() <= _LARGEST_PICKED or self.memory.was_touched(tensor))
        return bool(source.requires_grad) and not self.memory.was_touched(tensor)

    def _note_part(self, source: Any, part: Any) -> None:
        """For rows that the loop takes from a tensor which it began with, as a batch from a data set."""
        if source.is_nested:
            return
        is_rows = part.dim() and part.shape[1:] == source.shape[source.dim() - part.dim() + 1 :]
        if is_rows and 0 < part.numel() < source.numel() and not source.requires_grad:
            self._add_note("pick", "", self._stack, rows=len(part), of=len(part) * source.numel() // part.numel())

    def _begin_one(self, operator: Operator, given: list[tuple[Slot, Any]]) -> _Begun:
        node, written, needs_grad = self._node(operator.type), [], False
        for slot, argument in given:
            if isinstance(argument, _SCALARS):
                node.arguments.append((slot.name, str(argument)[:_LONGEST_ARGUMENT]))
            elif isinstance(argument, (list, tuple)) and argument and isinstance(argument[0], _SCALARS):
                node.arguments.append((slot.name, str(list(argument))[:_LONGEST_ARGUMENT]))
            elif argument is not None:
                for key, tensor in _tensors(argument, slot.key):
                    needs_grad |= tensor.requires_grad
                    if slot.is_written:
                        written.append(tensor)
                    if slot.is_read and not (operator.kind == COMMUNICATES and self.memory.is_unwritten(tensor)):
                        value = self.memory.read(tensor, node.kind == FORWARD)
                        if value.node is None and value.stored is None and node.kind == FORWARD:
                            self._measurements.mark_rows(tensor, value.measured)
                        node.inputs.append((key, value))
        if needs_grad and node.kind == FORWARD:
            node.facts = _DETACHED if node.type == "detach" else _TRACKED if torch.is_grad_enabled() else _NOT_TRACKED
        return node, written

    def _end(self, operator: Operator, begun: list[_Begun], result: Any) -> None:
        for place, (node, written) in enumerate(begun):
            own = result[place] if operator.is_list_wise and isinstance(result, list) else result
            returned = [(slot or "0", tensor) for slot, tensor in _tensors(own, "")]
            if operator.kind == ALLOCATES:
                for _, tensor in returned:
                    self.memory.allocated(tensor, node)
                continue
            if operator.kind == COMMUNICATES:
                # Its results may still be on their way, so they are measured when they are first read.
                for tensor in written or [tensor for _, tensor in returned]:
                    self.memory.wrote(tensor, None, node)
            elif operator.kind == VIEWS:
                self._add_views(node, returned)
            elif operator.type in torch_internals.WRITE_FIRST_RESULT_ONLY:
                self._add_results(node, returned[:1], [returned[0][1]], 0)
            else:
                self._add_results(node, returned, written, len(result) if isinstance(result, tuple) else 0)
            if node.facts[:1] == _TRACKED and torch_internals.derivative_notices_modes(node.type, len(node.inputs)):
                self._just_ran = weakref.ref(result), node
            if node.outputs or operator.kind == COMMUNICATES:
                self.nodes.append(node)

    def _add_views(self, node: Node, returned: list[tuple[str, Any]]) -> None:
        source = node.inputs[0][1].measured
        size = torch.Size(source.shape).numel()
        for slot, tensor in returned:
            is_whole = tensor.numel() == size or (node.type == "expand" and tensor.numel())
            if is_whole and tensor.dtype is source.dtype:
                measured = self._measurements.same_values(tensor, source)
            else:
                measured = self._measurements.measure(tensor)
            node.outputs.append((slot, measured))
            self.memory.viewed(tensor, Value(measured, node, slot))

    def _add_results(self, node: Node, returned: list[tuple[str, Any]], written: list[Any], taken: int) -> None:
        for tensor in written:
            if not any(tensor is each for _, each in returned):
                returned.append((str(max(taken, len(returned))), tensor))
                taken = int(returned[-1][0]) + 1
        for slot, tensor in returned:
            if slot != "0" and tensor.dtype is torch.uint8 and "rnn" in node.type:  # a workspace, of which part is used
                self.memory.allocated(tensor, node)
                continue
            # An optimizer touches every weight a dozen times, so its results have only their extremes.
            value = Value(self._measurements.measure(tensor, 0 if node.kind == UPDATE else 2), node, slot)
            node.outputs.append((slot, value.measured))
            if any(tensor is each for each in written):
                self.memory.wrote(tensor, value)
                if name := self.memory.name_of(tensor):
                    node.facts += ((f"writes.{slot}", name),)
            else:
                self.memory.made(tensor, value)

    def _guard_derivative(self) -> None:
        """Has the derivative of the operation before this one run without the mode, and recorded as one node."""
        (reference, forward), self._just_ran = self._just_ran or (lambda: None, None), None
        derivative = getattr(reference(), "grad_fn", None)

        def after(results: Any, given: Any) -> None:
            self._mode.switch(self.on, False)
            try:
                if self.on and forward:
                    with self._lock:
                        torch_internals.unobserved(self._add_derivative, forward, given, results)
            except Exception as error:
                self._fail(error)

        if derivative is not None:
            derivative.register_prehook(lambda _: self._mode.switch(False, False))
            derivative.register_hook(after)

    def _add_derivative(self, forward: Node, given: Any, results: Any) -> None:
        self._stack = self._scopes[-1].stack
        node = self._node(f"{forward.type}_backward")
        read = [*(self.memory.read(tensor) for _, tensor in _tensors(given, "")), *(each for _, each in forward.inputs)]
        node.inputs = [(str(place), value) for place, value in enumerate(read)]
        self._add_results(node, _tensors(results, ""), [], 0)
        self.nodes.append(node)

    def _node(self, op_type: str) -> Node:
        scope = self._scopes[-1]
        phase, forward = scope.phase, None
        if (
            phase == BACKWARD
            and torch.is_grad_enabled()
            and not self.builds_graph_in_backward
            and torch_internals.in_backward()
        ):
            phase = FORWARD  # checkpointing computes it again
        elif phase == BACKWARD:
            forward = self._forward.get(torch_internals.running_autograd_number())
        node = Node(phase, scope.name, op_type, scope.module, self._stack)
        node.forward = forward
        return node

    def _add_implied(self, op_type: str, sources: list[Value], like: Node | None) -> Node:
        node = self._node(op_type)
        if like:
            node.name, node.scope, node.stack, node.arguments = like.name, like.scope, like.stack, like.arguments
        node.inputs = [(str(place), value) for place, value in enumerate(sources)]
        self.nodes.append(node)
        return node

    def _number_collective(self, node: Node, given: list[tuple[Slot, Any]]) -> None:
        groups = [torch_internals.group_name(each) for _, each in given if torch_internals.is_process_group(each)]
        group = groups[0] if groups else dict(node.arguments).get("group_name", "")
        node.arguments += ("group", group), ("number", str(self._collectives[group]))
        self._collectives[group] += 1

    def _link_to_autograd(self, node: Node, in_place: bool) -> None:
        """Autograd makes an operation's node before it runs, but that of a write through a view afterwards."""
        first, self._next_number = self._next_number, torch_internals.next_autograd_number()
        if get_ident() != self.thread:  # which counts by itself
            first = self._next_number - (node.facts == _TRACKED)
        for number in range(max(first, self._next_number - 16), self._next_number):
            is_own = number == self._next_number - 1 and node.facts[:1] == _TRACKED
            self._forward[number] = node if is_own else self._wrote_in_place or node
        self._wrote_in_place = node if in_place and node.facts[:1] == _TRACKED else None
