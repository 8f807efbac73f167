"""What the recorder does before and after each call that it intercepts.

Each function is a generator that yields once, where the program's own call runs, and is sent that call's result. It
is closed instead if the call raises.
"""

from __future__ import annotations

from collections.abc import Generator
from types import FrameType
from typing import Any

import torch

from . import torch_internals
from .light import MOST_CALLS, tensors_in
from .measurements import readable
from .models import Known
from .optimizers import parameters_of, settings_of
from .records import BACKWARD, FORWARD, UPDATE
from .session import Session

Around = Generator[None, Any, None]

# Of the model calls without gradients in one iteration, such as a validation's, only the first have operations.
_MOST_CALLS_WITH_OPERATIONS = 16


def module_call(session: Session, frame: FrameType, grad: bool, module: Any, args: Any, kwargs: Any) -> Around:
    known = session.models.get(module)
    if known is None:
        known = session.models.add(module, session.scopes[-1].module)
        if known.has_parameters:
            session.light.note_initial_state()
        if known.has_parameters and session.scopes[-1].module:
            session.add_note("module", known.path, session.stacks.capture(frame, session.scopes[-1]))
    if known.is_wrapper and not torch_internals.is_compiled(module):
        if not session.scopes[-1].module:
            synced = getattr(module, "require_backward_grad_sync", None)
            stack = session.stacks.capture(frame, session.scopes[-1])
            session.add_event("wrapper", known.path, stack, type=type(module).__name__, synced=synced)
        yield
        return
    yield from _recorded_call(session, frame, grad, known, module, args, kwargs)


def compiled_call(session: Session, frame: FrameType, grad: bool, name: str, args: Any, kwargs: Any) -> Around:
    """A compiled function may be the model, or a whole step."""
    versions = _weight_versions(session)
    if len(session.scopes) > 1:
        yield
        return
    yield from _recorded_call(session, frame, grad, Known(name, False, not session.models), None, args, kwargs)
    if _weight_versions(session) != versions:
        session.step_stack = session.stacks.capture(frame, session.scopes[-1])
        session.add_event("step", "", session.step_stack)
        session.after_step(None)


def _weight_versions(session: Session) -> list[int | None]:
    return [torch_internals.version_of(each) for each in session.optimizers.parameters() if len(session.scopes) == 1]


def _recorded_call(
    session: Session, frame: FrameType, grad: bool, known: Known, module: Any, args: Any, kwargs: Any
) -> Around:
    caller = session.scopes[-1]
    is_repeat = torch_internals.in_backward()  # checkpointing runs it again
    is_model = known.has_parameters and caller.model_grad is None and not is_repeat
    model_grad = grad if known.has_parameters and caller.model_grad is None else caller.model_grad
    stack = session.enter(frame, module=known.path, name=known.path, model_grad=model_grad)
    training = module.training if module is not None else grad
    try:
        if is_model:
            session.before_model()
            session.resume(in_call=True)
            session.calls_without_grad += not grad
            if not grad and session.calls_without_grad > _MOST_CALLS_WITH_OPERATIONS:
                session.operations.on = False
            if grad or session.calls_without_grad <= MOST_CALLS:
                batch = session.light.add_batch(module, args, kwargs, known.path, stack)
                session.add_event("call", known.path, stack, grad=grad, training=training, fingerprints=batch)
        output = yield
        if not is_repeat:
            facts = [("mode", "train" if training else "eval"), ("grad", "on" if grad else "off")]
            facts += [("model", "True")] if is_model else []
            facts += [("dropout", "True")] if known.has_dropout else []
            if args and getattr(args[0], "requires_grad", False) is True:
                facts.append(("input_grad", "tracked"))
            kind = "compiled" if module is None else type(module).__name__
            # A validation's outputs are kept apart from those of training.
            aside = ".no_grad" if session.optimizers and not (grad if model_grad is None else model_grad) else ""
            session.light.add_output(f"{known.path}/output{aside}", kind, output, caller.module, stack, tuple(facts))
    finally:
        session.scopes.pop()
        if is_model:
            session.resume()
    if is_model and len(session.scopes) == 1:
        session.after_model(grad and training and any(each.requires_grad for _, each in tensors_in(output)))


def backward_call(session: Session, frame: FrameType, roots: Any, create_graph: bool, accumulates: bool) -> Around:
    """`torch.autograd.backward`, or `grad` if it does not accumulate."""
    is_outermost = not torch_internals.in_backward() and session.scopes[-1].phase != BACKWARD
    stack = session.enter(frame, phase=BACKWARD, name=BACKWARD)
    before, session.operations.builds_graph_in_backward = session.operations.builds_graph_in_backward, create_graph
    try:
        if is_outermost and accumulates:
            _begin_pass(session, roots, stack)
        elif is_outermost:
            session.add_event("grad", "", stack)
        yield
    finally:
        session.scopes.pop()
        session.operations.builds_graph_in_backward = before
    if is_outermost and accumulates:
        session.after_backward()


def _begin_pass(session: Session, roots: Any, stack: int) -> None:
    since_pass = [each.kind for each in session.events[-8:] if each.micro_batch == session.passes]
    if "scale" not in since_pass:
        _add_losses(session, roots, stack)
    session.light.note_backward()
    # A line that runs again is accumulating.
    details = {"carried": session.light.carried_gradients()} if stack != session.backward_stack else {}
    session.backward_stack = stack
    session.add_event("backward", "", stack, **details, **session.light.weights_before_training())


def _add_losses(session: Session, roots: Any, stack: int) -> None:
    for _, tensor in tensors_in(roots):
        if tensor.numel() == 1:
            session.light.add_scalar("loss", tensor, stack)


def scale_call(session: Session, frame: FrameType, scaler: Any, losses: Any) -> Around:
    stack, is_first = session.stacks.capture(frame, session.scopes[-1]), not session.passes
    if scaler.is_enabled():
        _add_losses(session, losses, stack)
        session.add_event("scale", "", stack)
    yield
    if is_first and (scale := torch_internals.loss_scale(scaler)) is not None:
        session.light.add_scalar("loss_scale", scale, stack)


def unscale_call(session: Session, frame: FrameType, scaler: Any) -> Around:
    stack = session.enter(frame, phase=UPDATE, name="unscale")
    try:
        if scaler.is_enabled():
            session.add_event("unscale", "", stack)
        yield
    finally:
        session.scopes.pop()


def scaler_step_call(session: Session, frame: FrameType, scaler: Any, optimizer: Any) -> Around:
    """The iteration ends here and not in the optimizer, which may be skipped, or may skip by itself."""
    if not scaler.is_enabled():
        yield
        return
    session.stepped_inside = None
    stack = session.enter(frame, phase=UPDATE, name="unscale")
    try:
        yield
    finally:
        session.scopes.pop()
    stepped = session.stepped_inside
    own = session.optimizers.behind(optimizer) if stepped is None else stepped
    session.light.add_gradients(parameters_of(optimizer), session.backward_stack)
    overflows = [session.measurements.measure(t, 0, False) for t in torch_internals.found_overflows(scaler, optimizer)]
    session.step_stack = stack if stepped is None else session.step_stack
    session.add_event("scaler_step", session.optimizers.add(own), stack, overflows=overflows)
    session.stepped_inside = None
    session.after_step(own)


def clip_call(session: Session, frame: FrameType, parameters: list[Any], limit: Any) -> Around:
    stack = session.enter(frame, phase=UPDATE, name="clip")
    try:
        session.light.add_gradients(parameters, session.backward_stack)
        norm = yield
    finally:
        session.scopes.pop()
    dense = readable(norm) if isinstance(norm, torch.Tensor) else None
    measured = None if dense is None else session.measurements.measure(dense, 0, False)
    session.add_event("clip", "", stack, limit=limit if isinstance(limit, (int, float)) else None, norm=measured)


def zero_grad_call(session: Session, frame: FrameType, owner: Any) -> Around:
    session.before_zeroing()
    stack = session.enter(frame, phase=UPDATE, name="zero_grad")
    try:
        is_module = isinstance(owner, torch.nn.Module)
        known = session.models.get(owner) if is_module else None
        session.add_event(
            "zero_grad", (known.path if known else "") if is_module else session.optimizers.add(owner), stack
        )
        yield
    finally:
        session.scopes.pop()


def noted_call(session: Session, frame: FrameType, kind: str) -> Around:
    session.add_note(kind, "", session.stacks.capture(frame, session.scopes[-1]))
    yield


def train_call(session: Session, frame: FrameType, module: Any, mode: bool = True) -> Around:
    """It calls itself for each child, and `eval` calls it."""
    if mode or session.sets_mode:
        yield
        return
    session.sets_mode = True
    try:
        yield from noted_call(session, frame, "eval")
    finally:
        session.sets_mode = False


def fetch_call(session: Session, frame: FrameType, iterator: Any) -> Around:
    batch = yield
    if session.has_room_for("fetch"):
        number, length = torch_internals.place_in_loader(iterator)
        stack = session.stacks.capture(frame, session.scopes[-1])
        session.add_note(
            "fetch", "", stack, number=number, length=length, fingerprints=session.light.fingerprints(batch)
        )


def optimizer_built(session: Session, frame: FrameType, optimizer: Any) -> Around:
    yield
    session.add_optimizer(optimizer, session.stacks.capture(frame, session.scopes[-1]))


def begin_step(session: Session, frame: FrameType, optimizer: Any, has_closure: bool) -> None:
    """An optimizer's step is seen through two hooks, so it is no generator."""
    session.enter(frame, phase=UPDATE, is_step=True)
    enclosing = [scope for scope in session.scopes[:-1] if scope.is_step]
    if enclosing:
        session.scopes[-1] = session.scopes[-1]._replace(name=enclosing[0].name)
        if optimizer is not session.stepping:
            session.optimizers.remove(optimizer)
        return
    session.stepping = optimizer
    session.scopes[-1] = session.scopes[-1]._replace(name=session.optimizers.add(optimizer))
    session.light.sample_weights(parameters_of(optimizer))
    if not has_closure:
        session.light.add_gradients(parameters_of(optimizer), session.backward_stack)


def closure_call(session: Session, frame: FrameType, optimizer: Any) -> Around:
    session.enter(frame, phase=FORWARD)
    try:
        yield
    finally:
        session.scopes.pop()
    if not session.light.has_gradients(parameters_of(optimizer)):
        session.light.add_gradients(parameters_of(optimizer), session.backward_stack)


def end_step(session: Session, frame: FrameType, optimizer: Any) -> None:
    if session.scopes[-1].frame is not frame:
        return
    scope = session.scopes.pop()
    if any(each.is_step for each in session.scopes):
        return
    session.stepping = None
    session.step_stack = scope.stack
    session.light.add_updates(scope.stack)
    session.add_event("step", scope.name, scope.stack, groups=settings_of(optimizer))
    if session.scopes[-1].name == "unscale":
        session.stepped_inside = optimizer
    else:
        session.after_step(optimizer)
