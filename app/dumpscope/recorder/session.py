"""One process's recording: what it notes at each call of the training loop, and when an iteration ends."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection
from multiprocessing.util import Finalize
from threading import get_ident
from types import FrameType
from typing import Any

import torch

from . import torch_internals
from .boundaries import BACKWARD_PASS, CALL, DROPPED, STEP, Mark, cut
from .light import LightRecord
from .measurements import Measurements
from .models import Models, instances, is_data_loader_worker
from .operations import Operations
from .optimizers import Optimizers
from .options import Options, RunStopped
from .records import Event
from .stacks import Scope, Stacks, is_running
from .writer import Writer

_MOST_NODES = 500_000
# What runs between building the optimizer and calling the model may be the first batch's making, or a data set's.
_MOST_NODES_BEFORE_MODEL = 20_000
_MOST_MARKS = 512
_MOST_CALLS_BEFORE_BACKWARD = 8
_MOST_PASSES_PER_STEP = 1024
_MOST_EVENTS = 10_000
_MOST_NOTES = 32
_TURNS = ("call", "backward", "step")


class Session:
    """The state that the hooks share. Its methods must run `unobserved`."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.is_off = False
        self.is_manual = False
        """The program says where iterations end."""
        self.scopes = [Scope()]
        self.stacks = Stacks()
        self.models = Models()
        self.optimizers = Optimizers()
        self.measurements = Measurements()
        self.operations = Operations(self.measurements, self.stacks, self.scopes, self.add_note, self.fail)
        self.operations.wanted = options.level == "ops"
        self.light = LightRecord(self.measurements, self.operations, self.models, self.optimizers, self._unknown)
        self.events: list[Event] = []
        self.passes = 0
        """The backward passes of this iteration so far."""
        self.calls_without_grad = 0
        self.backward_stack = 0
        """Of this iteration's latest backward pass."""
        self.step_stack = 0
        self.sets_mode = False
        self.stepping: Any = None
        """The outermost optimizer whose step is running."""
        self.stepped_inside: Any = None
        """The optimizer that the running step of a scaler has stepped."""
        self._writer = Writer(options, self.stacks, self.light.initial_flaw)
        self._marks: list[Mark] = []
        self._notes: Counter[str] = Counter()
        self._ever_called = self._ever_differentiated = self._ever_stepped = False
        self._unused_gradients = False
        self._next_pass: tuple[int, int] | None = None
        """Where the first model call after the latest backward pass began."""
        self._at_exit: Finalize | None = None

    def takes_part(self, may_take_over: bool) -> bool:
        """Whether this thread's call is recorded. One thread at a time is, with its backward passes."""
        if self.is_off or torch_internals.is_tracing():
            return False
        if get_ident() != self.operations.thread and not torch_internals.in_backward():
            if len(self.scopes) > 1 or not may_take_over:
                return False
            self._start()
        return not self.is_off

    def enter(self, frame: FrameType, **scope: Any) -> int:
        """Opens a scope for the function of this frame. Returns its stack."""
        # An optimizer's step that raised has not been seen to end.
        while self.scopes[-1].is_step and not is_running(self.scopes[-1].frame, frame):
            self.scopes.pop()
        stack = self.stacks.capture(frame, self.scopes[-1])
        self.scopes.append(Scope(frame, stack, **scope))
        return stack

    def add_event(self, kind: str, subject: str, stack: int, **details: Any) -> None:
        if len(self.events) < _MOST_EVENTS:
            self.events.append(Event(kind, subject, stack, len(self.operations.nodes), self.passes, details))

    def has_room_for(self, kind: str) -> bool:
        return self._notes[kind] < _MOST_NOTES

    def add_note(self, kind: str, subject: str, stack: int, **details: Any) -> None:
        """An event that does not shape the loop. An iteration keeps the first few of each kind."""
        if self.has_room_for(kind):
            self._notes[kind] += 1
            self.add_event(kind, subject, stack, **details)

    def resume(self, in_call: bool = False) -> None:
        """Turns the recording of operations on or off, as this iteration needs."""
        operations, first = self.operations, self._writer.next_iteration
        chosen = first is None or self.options.wants_operations(first, first + len(self._marks))
        operations.room = _MOST_NODES if self._ever_called else _MOST_NODES_BEFORE_MODEL
        on = operations.wanted and chosen and len(operations.nodes) < operations.room and not self.is_off
        self.measurements.spool_folder = self._writer.spool_folder() if on and self.options.values else None
        operations.switch(on, in_call)

    def add_optimizer(self, optimizer: Any, stack: int) -> None:
        if not self.optimizers and not self._ever_differentiated and not self.is_manual:
            self._marks.clear()
            self._writer.start_over()  # model calls before this were no turns of the training loop
        self.add_event("optimizer", self.optimizers.add(optimizer, stack), stack)
        if len(self.scopes) == 1:
            self.resume()

    def before_model(self) -> None:
        if not self._ever_called and len(self.operations.nodes) >= _MOST_NODES_BEFORE_MODEL:
            self.operations.nodes.clear()
            self.operations.forget()
            self.events[:] = [each._replace(position=0) for each in self.events]
        self._ever_called = True
        self._next_pass = self._next_pass or (len(self.operations.nodes), len(self.events))
        self._writer.note_rank()
        self._finish_at_exit()

    def after_model(self, may_be_differentiated: bool) -> None:
        if self.optimizers or self._ever_differentiated or self.is_manual:
            return
        self._mark(CALL)
        if not may_be_differentiated or len(self._marks) > _MOST_CALLS_BEFORE_BACKWARD:
            self._write([CALL])

    def after_backward(self) -> None:
        self._ever_called = self._ever_differentiated = self._unused_gradients = True
        self._next_pass = None
        self.passes += 1
        if self.is_manual or any(scope.is_step for scope in self.scopes):
            return
        if not self.optimizers:
            self.end_iteration()
        elif not self._ever_stepped or self.passes > _MOST_PASSES_PER_STEP:
            self._mark(BACKWARD_PASS)
            if len(self._marks) > _MOST_MARKS:
                self._write([BACKWARD_PASS])

    def before_zeroing(self) -> None:
        if self._unused_gradients and not self.is_manual and len(self.scopes) == 1:
            self._unused_gradients = False
            self.light.start_iteration()
            self._mark(DROPPED, self._next_pass)
            if len(self._marks) > _MOST_MARKS and not self._next_pass:
                self._write([DROPPED])

    def after_step(self, optimizer: Any) -> None:
        """Also for one that a scaler skipped. Without an optimizer, all have stepped."""
        self._ever_called = self._ever_stepped = True
        self._unused_gradients = False
        self._writer.note_rank()
        if self.is_manual or len(self.scopes) > 1:  # an optimizer that steps inside the backward pass ends nothing
            return
        if optimizer and self.optimizers.has_stepped(optimizer):
            while self._marks and self._marks[-1].reason != STEP:
                self._marks.pop()
            if self._marks:
                self._write([])
        if optimizer is None or self.optimizers.note_step(optimizer):
            self.end_iteration()
        else:
            self._mark(STEP)

    def end_iteration(self) -> None:
        if self.operations.nodes or any(each.kind in _TURNS for each in self.events):
            self._mark(STEP)
            self._write([])

    def stop_operations(self, note: str) -> None:
        if self.operations.wanted:
            self.operations.wanted = False
            self.operations.drop()
            self.resume()
        self._writer.note(note)

    def fail(self, error: Exception) -> None:
        """After a fault among operations, the light record goes on."""
        if not self.is_off:
            goes_on = self.operations.on and not isinstance(error, OSError)
            self._writer.fail(error, goes_on)
            self.operations.wanted = self.operations.on = False
            self.operations.drop()
            self.is_off = not goes_on

    def finish(self, after_exception: bool) -> None:
        """Writes what is left, which may be an unfinished iteration."""
        try:
            if not self.is_off and self._ever_called:
                self._write_rest(after_exception)
                if after_exception:
                    self._writer.note("exception")
            self._writer.close()
        except RunStopped:
            pass  # it has ended anyway
        except Exception as error:
            self.operations.on = False
            self.fail(error)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Also in a forked process, for its copy of the parent's session."""
        self.is_off = True
        self.operations.switch(False)
        if self._at_exit:
            self._at_exit.cancel()

    def _write_rest(self, after_exception: bool) -> None:
        reasons = [] if self._ever_stepped else [BACKWARD_PASS if self._ever_differentiated else CALL]
        ended = [place for place, mark in enumerate(self._marks) if mark.reason in (STEP, *reasons)]
        del self._marks[ended[-1] + 1 if ended else 0 :]
        rest = self.events[self._marks[-1].events if self._marks else 0 :]
        if self._marks:
            self._write(reasons, is_last=True)
        if any(each.kind in _TURNS for each in rest) or (after_exception and self.operations.nodes):
            self._mark(STEP)
            self._write([], is_last=True, unfinished=after_exception)

    def _start(self) -> None:
        if is_data_loader_worker():
            self.is_off = True
            return
        if not self.operations.thread and self.options.joins_late:
            for optimizer in instances(torch.optim.Optimizer):
                if "param_groups" in vars(optimizer):
                    self.optimizers.add(optimizer)
        self.operations.thread = get_ident()
        self._finish_at_exit()

    def _finish_at_exit(self) -> None:
        """Unlike `atexit`, this also runs in the children of `multiprocessing`, which clears it as they start."""
        if not (self._at_exit and self._at_exit.still_active()):
            self._at_exit = Finalize(None, self._exit, exitpriority=100)

    def _exit(self) -> None:
        after_exception = hasattr(sys, "last_value") or isinstance(sys.exc_info()[1], Exception)
        torch_internals.unobserved(self.finish, after_exception)

    def _mark(self, reason: str, place: tuple[int, int] | None = None) -> None:
        # Inference changes no weight.
        with_weights = self._ever_differentiated or self.operations.on or self._writer.next_iteration is None
        state = self.light.state(with_weights or self._ever_stepped, self.backward_stack, self.step_stack)
        self._marks.append(Mark(reason, *(place or (len(self.operations.nodes), len(self.events))), state))
        self.light.start_counting()
        self._notes.clear()
        self.resume()

    def _write(self, reasons: Collection[str], is_last: bool = False, unfinished: bool = False) -> None:
        self.measurements.read()
        if self.operations.wanted and len(self.operations.nodes) >= _MOST_NODES:
            self._writer.note("size")
        iterations = cut(self.operations.nodes, self.events, self._marks, reasons)
        self._marks.clear()
        self.operations.forget()
        self.optimizers.start_iteration()
        self.light.start_counting()
        # What came after the last mark begins the next iteration.
        self.events[:] = [
            each._replace(micro_batch=each.micro_batch - self.events[0].micro_batch) for each in self.events
        ]
        self.passes, self.calls_without_grad = sum(each.kind == "backward" for each in self.events), 0
        if not self.passes:
            self.light.start_iteration()
            self.backward_stack = 0
        self._next_pass = None
        for iteration in iterations:
            self._writer.write(iteration._replace(unfinished=unfinished))
        stopped = None if is_last else self._writer.stop_if_due()
        if stopped:
            self.abandon()
            raise stopped
        self.resume()

    def _unknown(self, subclass: str) -> None:
        self._writer.note("subclass", subclass)
