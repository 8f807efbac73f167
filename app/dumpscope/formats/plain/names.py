"""Parses the names of files and folders for iterations, ranks, shards, roles and dtypes."""

import re
from typing import NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.formats.plain.roles import role_named
from dumpscope.formats.shapes import is_count

_SEPARATORS = "-_.= "
_NUMBER = r"[-_.= ]?([0-9]+)(?=$|[^a-z0-9]|rank|step|iter|epoch)"
# As f"{step:_}" writes it. In `step_1_000_conv` the digits are as likely an index, so they are left alone.
_GROUPED = r"[1-9][0-9]{0,2}(?:[_,][0-9]{3})+"
_GROUPED_TO_END = re.compile(rf"{_GROUPED}(?=$|[-. ]|_(?:global_)?rank)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(rf"{_GROUPED}|[0-9]+")
_COUNTERS = r"global[-_]?step|steps?|iter(?:ation|s)?|checkpoint|ckpt|chkpt|epoch"
_RANKS = r"(?:global[-_])?(?<!lora[-_])(?<!low[-_])rank"
_TOKEN = re.compile(rf"(?<![a-z])({_COUNTERS}|{_RANKS}){_NUMBER}", re.IGNORECASE | re.ASCII)
_ITERATION = re.compile(rf"(?<![a-z])(?:{_COUNTERS}){_NUMBER}", re.IGNORECASE | re.ASCII)
# Far cheaper than the exact patterns, and true of every name that they match.
_MAY_HOLD_TOKEN = re.compile("step|iter|ckpt|chkpt|checkpoint|epoch|rank")
_PARALLEL_AXIS = re.compile(r"(?<![a-z])[cdemt]p[-_]?\Z", re.IGNORECASE)
_TEMPORARY = re.compile(rf"^[._]*tmp[-_.](?:{_COUNTERS})|[-_.]tmp(?:-[0-9]+)?$", re.IGNORECASE)
_NUMBERED_STEM = re.compile(rf"(|.*[a-z])[-_.= ]?({_WHOLE_NUMBER.pattern})", re.IGNORECASE | re.DOTALL)
_SHARD = re.compile(r"[-_.]?[0-9]+-of-[0-9]+")
_WORD = re.compile("[a-z]+")
_DTYPE = re.compile(r"bf16|bfloat16|e4m3b11fnuz|e4m3fnuz|e4m3fn|e5m2fnuz|e5m2|e3m4|e8m0")
_DTYPE_NAMES = {"bf16": "bfloat16", "bfloat16": "bfloat16", "e8m0": "float8_e8m0fnu"}

# Where a path gives several counts, the finest is the iteration.
_BARE, _EPOCH, _CHECKPOINT, _STEP = range(1, 5)
_GRANULARITY = {"e": _EPOCH, "c": _CHECKPOINT}

_CHECKPOINTS = {"model", "checkpoint", "checkpoints", "ckpt", "weights", "params", "parameters"}
_COMPANIONS = {
    "optimizer",
    "optimiser",
    "optim",
    "adam",
    "momentum",
    "moment",
    "grad",
    "grads",
    "gradient",
    "gradients",
}
_COMPANIONS |= {"scheduler", "sched", "scaler", "ema", "rng", "sampler", "dataloader", "trainer"}
_TRAINING_STATE = _CHECKPOINTS | _COMPANIONS | {"net", "network", "snapshot", "state", "states", "dict"}
# MindSpore's PREFIX-EPOCH_STEP. In `step-1_000` the digits are one number.
_EPOCH_AND_STEP = re.compile(
    r"(.+)(?<!step)(?<!iter)-([1-9][0-9]{0,8})_([1-9][0-9]{0,8})(?:_breakpoint)?(\.(?:ckpt|safetensors))", re.I | re.S
)


class ParsedPath(NamedTuple):
    """The name, iteration, rank and epoch that a path gives, parsed one part at a time from the top of the dump."""

    name: str = ""
    """The path without its iteration and rank."""
    iteration: int | None = None
    rank: int | None = None
    epoch: int | None = None
    granularity: int = 0
    """What kind of counter gave the iteration, from `_BARE` to `_STEP`; 0 if none did."""

    def with_part(self, part: str) -> "ParsedPath":
        """Extends the path by a subfolder's name or a file's stem."""
        name, iteration, rank, epoch, granularity = self
        if _MAY_HOLD_TOKEN.search(part.lower()):
            kept = []
            end = 0
            ranked = False
            for token in _TOKEN.finditer(part):
                word = token[1].lower()
                number = _checked(token[2])
                token_end = token.end()
                if word.endswith("rank"):
                    # A rank along another axis stays in the name, even where it happens to equal the first.
                    if rank is not None and (rank != number or ranked or _PARALLEL_AXIS.search(part, 0, token.start())):
                        continue
                    rank, ranked = number, True
                else:
                    if grouped := _GROUPED_TO_END.match(part, token.start(2)):
                        number, token_end = _checked(grouped[0]), grouped.end()
                    token_granularity = _GRANULARITY.get(word[0], _STEP)
                    if token_granularity == _EPOCH:
                        epoch = number
                    if token_granularity > granularity:
                        if granularity == _BARE:  # that number was a run's or a layer's after all
                            name = _join(str(iteration), name)
                        iteration, granularity = number, token_granularity
                    elif number != iteration and token_granularity != _EPOCH:
                        continue
                kept.append(part[end : token.start()].rstrip(_SEPARATORS))
                end = token_end
            if end:
                part = ("".join(kept) + part[end:]).strip(_SEPARATORS)
        return ParsedPath(_join(name, part), iteration, rank, epoch, granularity)

    def with_folder(self, part: str) -> "ParsedPath":
        """Extends the path by a subfolder. If there is no iteration yet, a bare number is taken as one."""
        if self.iteration is None and is_bare_number(part):
            return self._replace(iteration=_checked(part), granularity=_BARE)
        return self.with_part(part)

    def with_container(self, stem: str) -> "ParsedPath":
        """Extends the path by the stem of a file that holds several tensors.

        If nothing else gives the iteration, the number that ends a stem such as `model_100` or `100` does.
        """
        stem = without_shard(stem)
        parsed = self.with_part(stem)
        if parsed.iteration is not None:
            return parsed
        bare_stem = self._replace(name="").with_part(stem).name
        if numbered := _NUMBERED_STEM.fullmatch(bare_stem):
            words = _WORD.findall(numbered[1].lower())
            if not words or words[-1] in _TRAINING_STATE:
                name = _join(self.name, numbered[1])
                return parsed._replace(name=name, iteration=_checked(numbered[2]), granularity=_BARE)
        return parsed


def parse_folder_path(path: str) -> ParsedPath:
    parsed = ParsedPath()
    for part in filter(None, path.split("/")):
        parsed = parsed.with_folder(part)
    return parsed


def without_shard(stem: str) -> str:
    return _SHARD.sub("", stem)


def is_bare_number(name: str) -> bool:
    return _WHOLE_NUMBER.fullmatch(name) is not None


def names_iteration(name: str) -> bool:
    return _MAY_HOLD_TOKEN.search(name.lower()) is not None and _ITERATION.search(name) is not None


def names_iteration_or_rank(name: str) -> bool:
    return _TOKEN.search(name) is not None


def is_checkpoint_folder(name: str) -> bool:
    """True for a name such as `checkpoint-500`."""
    return any(token[1][0] in "cC" for token in _TOKEN.finditer(name))


def is_temporary(folder: str) -> bool:
    """True for a checkpoint that its writer renames once it is complete, such as `tmp-checkpoint-10`."""
    return _TEMPORARY.search(folder) is not None and names_iteration(folder)


def names_training_state(stem: str) -> bool:
    return not _TRAINING_STATE.isdisjoint(_WORD.findall(stem.lower()))


def names_companion(path: str) -> bool:
    """True for a file that is saved beside a model, as an optimizer's state is."""
    words = _WORD.findall(path.lower())
    return not _COMPANIONS.isdisjoint(words) or role_named(path) == "optimizer_state" or words[-1:] == ["opt"]


def dtype_named(name: str) -> str | None:
    found = _DTYPE.search(name.lower())
    return _DTYPE_NAMES.get(found[0], f"float8_{found[0]}") if found else None


def step_in_epoch(name: str) -> int:
    """Of a file that MindSpore named for its epoch and step. 0 for any other."""
    return int(found[3]) if "_" in name and (found := _EPOCH_AND_STEP.fullmatch(name)) else 0


def with_global_step(name: str, steps_per_epoch: int) -> str:
    found = _EPOCH_AND_STEP.fullmatch(name) if steps_per_epoch else None
    return f"{found[1]}_step{(int(found[2]) - 1) * steps_per_epoch + int(found[3])}{found[4]}" if found else name


def names_checkpoint(path: str) -> bool:
    return not _CHECKPOINTS.isdisjoint(_WORD.findall(path.lower()))


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def _checked(digits: str) -> int:
    if not is_count(number := int(digits.replace(",", ""))):
        raise Unreadable("the number in its name is above the limit of 2**63 - 1; rename it")
    return number
