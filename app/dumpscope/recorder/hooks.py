"""Intercepts the calls of a training loop, and keeps every failure of the recorder away from the program."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import calls, torch_internals
from .calls import Around
from .models import has_parameters
from .options import Options
from .session import Session

#: Takes the session, the caller's frame and the call's arguments.
_Observer = Callable[..., Around]

_is_compiling = torch.compiler.is_compiling


class Hooks:
    """They are in place from when it is made until it is closed."""

    def __init__(self, options: Options) -> None:
        self._session = Session(options)
        self._patches: list[tuple[Any, str, Any, Any]] = []
        self._step_hooks: list[Any] = []
        self._is_closed = False
        nn, scaler, optimizer = torch.nn, torch.amp.GradScaler, torch.optim.Optimizer
        self._patch(nn.Module, "__call__", self._module_call)
        self._patch(torch, "compile", self._compile)
        for owner in nn.utils, nn.utils.clip_grad:
            self._patch(owner, "clip_grad_norm_", self._clip)
            self._patch(owner, "clip_grad_value_", self._clip)
        self._observe(torch.autograd, "backward", _backward)
        self._observe(torch.autograd, "grad", _grad)
        self._observe(optimizer, "__init__", lambda s, f, own, *_, **__: calls.optimizer_built(s, f, own))
        for owner in optimizer, nn.Module:
            self._observe(owner, "zero_grad", lambda s, f, own, *_, **__: calls.zero_grad_call(s, f, own))
        self._observe(scaler, "scale", lambda s, f, own, outputs: calls.scale_call(s, f, own, outputs))
        self._observe(scaler, "unscale_", lambda s, f, own, optimizer: calls.unscale_call(s, f, own))
        self._observe(
            scaler, "step", lambda s, f, own, optimizer, *_, **__: calls.scaler_step_call(s, f, own, optimizer)
        )
        self._note(nn.Module, "train", calls.train_call)
        self._note(
            torch.optim.lr_scheduler.LRScheduler, "step", lambda s, f, *_, **__: calls.noted_call(s, f, "schedule")
        )
        # `torch.manual_seed` calls this. The compiler and TorchScript know that function by its identity.
        self._note(torch.cuda, "manual_seed_all", lambda s, f, *_, **__: calls.noted_call(s, f, "seed"))
        self._note(torch_internals.LoaderIterator, "__next__", calls.fetch_call)
        self._switch(True)
        os.register_at_fork(after_in_child=self._start_afresh)

    def end_iteration(self) -> None:
        self._session.is_manual = True
        self._guarded(self._session.end_iteration)

    def close(self, after_exception: bool) -> None:
        self._is_closed = True
        self._switch(False)
        torch_internals.unobserved(self._session.finish, after_exception)

    def _start_afresh(self) -> None:
        if not self._is_closed:
            self._session.abandon()
            self._session = Session(self._session.options._replace(joins_late=True))

    def _patch(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        self._patches.append((owner, name, original, wraps(original)(wrap(original))))

    def _observe(self, owner: Any, name: str, observer: _Observer) -> None:
        self._patch(owner, name, lambda original: self._observed(original, observer))

    def _note(self, owner: Any, name: str, observer: _Observer) -> None:
        """For calls that other threads make too, such as one that prefetches batches."""
        self._patch(owner, name, lambda original: self._observed(original, observer, is_training=False))

    def _switch(self, on: bool) -> None:
        """What another library has patched since stays as it is."""
        for owner, name, original, ours in self._patches:
            if getattr(owner, name) is (original if on else ours):
                setattr(owner, name, ours if on else original)
        while self._step_hooks:
            self._step_hooks.pop().remove()
        if on:
            self._step_hooks.append(register_optimizer_step_pre_hook(self._before_step))
            self._step_hooks.append(register_optimizer_step_post_hook(self._after_step))

    def _takes_part(self, may_take_over: bool = True) -> bool:
        return bool(self._step_hooks) and self._session.takes_part(may_take_over)

    def _guarded(self, action: Callable[..., Any], *arguments: Any) -> None:
        session = self._session
        try:
            if not session.is_off:
                torch_internals.unobserved(action, *arguments)
        except StopIteration:
            pass
        except Exception as error:
            session.fail(error)

    def _around(self, around: Around, original: Any, args: Any, kwargs: Any) -> Any:
        self._guarded(next, around)
        try:
            result = original(*args, **kwargs)
        except BaseException:
            self._guarded(around.close)
            raise
        self._guarded(around.send, result)
        return result

    def _observed(self, original: Any, observer: _Observer, is_training: bool = True) -> Any:
        def observed(*args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or not self._takes_part(is_training or not self._session.operations.thread):
                return original(*args, **kwargs)
            return self._around(_lazily(observer, self._session, sys._getframe(), args, kwargs), original, args, kwargs)

        return observed

    def _module_call(self, original: Any) -> Any:
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling():
                return original(module, *args, **kwargs)
            session, grad = self._session, torch.is_grad_enabled()
            if not self._takes_part(len(session.scopes) == 1 and has_parameters(module)):
                return original(module, *args, **kwargs)
            run = self._unrecorded(original) if torch_internals.is_compiled(module) else original
            around = calls.module_call(session, sys._getframe(), grad, module, args, kwargs)
            return self._around(around, run, (module, *args), kwargs)

        return call

    def _clip(self, original: Any) -> Any:
        def clip(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or not self._takes_part():
                return original(parameters, *args, **kwargs)
            listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
            limit = args[0] if args else kwargs.get("max_norm", kwargs.get("clip_value"))
            around = calls.clip_call(self._session, sys._getframe(), listed, limit)
            return self._around(around, original, (listed, *args), kwargs)

        return clip

    def _compile(self, original: Any) -> Any:
        def compile(*args: Any, **kwargs: Any) -> Any:
            compiled = original(*args, **kwargs)
            given = args[0] if args else kwargs.get("model")
            if _is_compiling() or given is None or compiled is given or not inspect.isfunction(compiled):
                return compiled
            name = getattr(given, "__name__", "compiled")

            @wraps(compiled)
            def call(*args: Any, **kwargs: Any) -> Any:
                if _is_compiling() or not self._takes_part():
                    return compiled(*args, **kwargs)
                around = calls.compiled_call(
                    self._session, sys._getframe(), torch.is_grad_enabled(), name, args, kwargs
                )
                return self._around(around, self._unrecorded(compiled), args, kwargs)

            return call

        return compile

    def _unrecorded(self, compiled: Any) -> Any:
        """The compiler would trace the hooks, and compiles nothing under a dispatch mode."""
        self._guarded(self._session.stop_operations, "compiled")
        return self._suspended()(compiled)

    @contextmanager
    def _suspended(self) -> Iterator[None]:
        self._switch(False)
        try:
            yield
        finally:
            self._switch(not self._is_closed)

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if _is_compiling() or not self._takes_part():
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        self._guarded(calls.begin_step, self._session, sys._getframe(1), optimizer, callable(closure))
        if not callable(closure) or self._session.stepping is not optimizer:
            return None
        observed = self._observed(closure, lambda s, f, *_, **__: calls.closure_call(s, f, optimizer))
        return ((args[0], observed, *args[2:]), kwargs) if len(args) > 1 else (args, {**kwargs, "closure": observed})

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        if not _is_compiling() and self._takes_part():
            self._guarded(calls.end_step, self._session, sys._getframe(1), optimizer)


def _lazily(observer: _Observer, session: Session, frame: Any, args: Any, kwargs: Any) -> Around:
    """Arguments that the observer does not expect then fail under the guard."""
    yield from observer(session, frame, *args, **kwargs)


def _backward(session: Session, frame: Any, tensors: Any, *args: Any, create_graph: bool = False, **_: Any) -> Around:
    return calls.backward_call(session, frame, tensors, create_graph or any(args[2:3]), True)


def _grad(session: Session, frame: Any, outputs: Any, *args: Any, create_graph: bool = False, **_: Any) -> Around:
    return calls.backward_call(session, frame, outputs, create_graph or any(args[3:4]), False)
