"""What the frameworks' and libraries' names say about how a model is trained."""

import re

_RUNNING_STATISTIC = re.compile(r"(running|moving)_(mean|var)|num_batches")
_DATA_PARALLEL = re.compile(r"^FSDP|DataParallel$")
_PLAIN_OPTIMIZERS = ("SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta")
_FOLLOWER = re.compile(r"(?i)(^|[._])(target|tgt_net|teacher|ema|momentum|ref|reference|frozen|old|shadow)\d*([._]|$)")


def is_running_statistic(name: str) -> bool:
    return bool(_RUNNING_STATISTIC.search(name))


def is_data_parallel(module_class: str) -> bool:
    return bool(_DATA_PARALLEL.search(module_class))


def is_all_reduce(collective: str) -> bool:
    return "allreduce" in collective.replace("_", "")


def has_sparse_gradient(module_class: str) -> bool:
    """A batch touches few of its rows."""
    return "Embed" in module_class or "Expert" in module_class


def rounds_plainly(optimizer_class: str) -> bool:
    """Another optimizer may keep what rounding takes away, and add it later."""
    return optimizer_class in _PLAIN_OPTIMIZERS


def is_stateless(optimizer_class: str, groups: list[dict[str, object]]) -> bool:
    return optimizer_class == "SGD" and not any(group.get("momentum") for group in groups)


def is_follower(path: str) -> bool:
    """Whether the name is one that people give to a copy which is not trained, such as a teacher."""
    return bool(_FOLLOWER.search(path))
