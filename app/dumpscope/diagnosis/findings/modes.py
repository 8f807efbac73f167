"""Rules for dropout and batch norm that run in the wrong mode."""

from collections.abc import Iterator

from dumpscope.catalog.name_patterns import scopes
from dumpscope.diagnosis.findings.history import History, Loop
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.formats.framework_names import module_path
from dumpscope.formats.operations.lookup import traits_of_class

_ADVICE = "Call model.train() before training, and again after each validation."


def _sensitive(history: History, loop: Loop, mode: str, grad: str) -> list[str]:
    """The modules that behave differently in the other mode. A batch norm whose weights are frozen is left out."""
    found = []
    for record, facts in loop.nodes("module"):
        path = module_path(record.name) or ""
        is_frozen = history.facts.get(f"{path}.weight", {}).get("requires_grad") == "False"
        is_sensitive = "dropout" in facts or (traits_of_class(record.op_type).is_batch_norm and not is_frozen)
        is_trained = grad == "off" or "output_grad" in facts
        if is_sensitive and is_trained and (facts.get("mode"), facts.get("grad")) == (mode, grad):
            found.append(path)
    return list(dict.fromkeys(found))


def _trained_models(history: History, loop: Loop) -> dict[str, set[str]]:
    """By outermost model: the modules inside it, if an optimizer updates one of them."""
    trained = {record.name for name in history.changed & history.with_gradient if (record := history.module_of(name))}
    found: dict[str, set[str]] = {}
    inside: list[str] = []
    for record, facts in loop.nodes("module"):
        inside.append(record.name)
        if "model" in facts:
            paths = {module_path(name) or "" for name in inside}
            if not paths.isdisjoint(map(module_path, trained)):
                found.setdefault(module_path(record.name) or "", set()).update(paths)
            inside = []
    return found


def training_in_eval_mode(history: History) -> Iterator[Sighting]:
    found: dict[str, tuple[list[str], Loop, list[int]]] = {}
    for loop in history.training:
        calls = [each for each in loop.of_kind("call") if each.grad]
        # A model may also run in eval mode for a validation, an attack, or another model's loss.
        in_eval_mode = {each.subject for each in calls} - {each.subject for each in calls if each.training}
        for model, paths in _trained_models(history, loop).items() if in_eval_mode else ():
            names = [each for each in _sensitive(history, loop, "eval", "on") if each in paths]
            if model in in_eval_mode and names and not paths.intersection(_sensitive(history, loop, "train", "on")):
                found.setdefault(model, (names, loop, []))[2].extend(loop.iterations)
    for model, (names, loop, iterations) in found.items():
        switches = [stack for _, stack, own in history.events("eval") if own.iterations[0] <= min(iterations)]
        call = next(each for each in loop.of_kind("call") if each.subject == model and each.grad)
        yield Sighting(
            names,
            iterations,
            switches[-1] if switches else loop.stacks[call.stack],
            {"iterations_in_eval_mode": len(set(iterations)), "iterations": len(history.trained_iterations)},
            f"{model} trains in eval mode from iteration {min(iterations):,}, so dropout is off and batch norm does "
            "not learn its statistics, in {subjects}.",
            _ADVICE,
        )
    yield from _parts_in_eval_mode(history)


def _parts_in_eval_mode(history: History) -> Iterator[Sighting]:
    """A pretrained model is loaded in eval mode, and stays so inside a new one. Its batch norms may be meant to."""
    for loop in history.training[:1]:
        calls = {module_path(record.name) or "": (record, facts) for record, facts in loop.nodes("module")}
        trained = {scope for name in history.changed & history.with_gradient for scope in scopes(name)}
        parts = [path for path, (_, facts) in calls.items() if path in trained and facts.get("mode") == "eval"]
        names = [each for each in _sensitive(history, loop, "eval", "on") if "dropout" in calls[each][1]]
        for part in (each for each in parts if not set(scopes(each)).intersection(parts)):
            inside = [each for each in names if part in scopes(each)]
            if inside and all(each.training for each in loop.of_kind("call") if each.grad):
                explanation = f"{part} trains in eval mode, so dropout is off in {{subjects}}."
                yield Sighting(
                    inside, loop.iterations, calls[part][0].stack, {"modules": len(inside)}, explanation, _ADVICE
                )


def evaluation_in_train_mode(history: History) -> Iterator[Sighting]:
    for loop in history.loops if len(history.held) == 1 else ():
        trained = {each.subject for own in history.training[:1] for each in own.of_kind("call") if each.grad}
        calls = [each for each in loop.of_kind("call") if each.training and not each.grad and each.subject in trained]
        if calls and (names := _sensitive(history, loop, "train", "off")):
            yield Sighting(
                names,
                loop.iterations,
                loop.stacks[calls[0].stack],
                {"calls": len(calls)},
                "The model is called without gradients but in train mode, so dropout and batch statistics act in "
                "{subjects}.",
                "If this is a validation, call model.eval() before it.",
                is_certain=False,
            )
