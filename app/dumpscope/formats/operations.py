"""What kinds of operation do to NaN and Inf. Names are those of PyTorch and MindSpore, as `plain_name` spells them."""

import re
from functools import lru_cache

_DECORATION = re.compile(r"^(inplace|foreach)|(ext|v\d|[123]d|scalar|tensor|tensorscalar|tensortensor)$")
_REFLECTED = re.compile(r"__[ir](add|sub|mul|truediv|div|pow|matmul|floordiv|mod)__")


@lru_cache(4096)
def plain_name(op_type: str) -> str:
    """`masked_fill_`, `MaskedFill` and `InplaceMaskedFillScalar` are all `maskedfill`."""
    name = _REFLECTED.sub(r"\1", op_type).replace("_", "").lower()
    return _DECORATION.sub("", name) or name


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: They rearrange values and compute nothing.
VIEWS = _names(
    "getitem view viewas reshape flatten unflatten squeeze unsqueeze expanddims expand expandas broadcastto permute "
    "transpose t contiguous clone detach narrow slice stridedslice split splitwithsize chunk unbind identity "
    "tensormove transdata stopgradient"
)
#: They place values that they were given, so an Inf that first appears in one was put there on purpose.
FILLS = _names(
    "maskedfill where select full fulllike newfull fill filldiagonal indexfill indexput scatter maskedscatter "
    "setitem pad constantpad triu tril tensorscatterupdate tensorscatterelements"
)
CASTS = _names("cast to type typeas float half bfloat16 double")
DIVISIONS = _names("div truediv realdiv divide truedivide floordiv reciprocal inv mod remainder fmod normalize")
SIGNED = _names("neg negative sub rsub subtract mul muls multiply abs div truediv realdiv")
LIMITS = _names(
    "max min amax amin maximum minimum reducemax reducemin argmaxwithvalue argminwithvalue maxdim mindim clamp clip "
    "clampmin clampmax clipbyvalue topk sort argmax argmin maxpool"
)
#: An Inf goes through them and stays what it was.
CARRIERS = (
    VIEWS
    | FILLS
    | CASTS
    | SIGNED
    | LIMITS
    | _names(
        "add adds addn biasadd baddbmm cat concat stack tile repeat repeatinterleave gather indexselect flip roll "
        "copy logsoftmax logsumexp logaddexp"
    )
)
ALLOCATIONS = _names("empty emptylike newempty emptystrided")
#: Their first argument is a destination.
WRITES = _names(
    "setitem copy fill zero uniform normal random bernoulli exponential truncnormal kaiminguniform xavieruniform "
    "constant indexcopy indexput scatter maskedscatter assign"
)
#: They take only their argument's shape and type.
SHAPE_READERS = _names("zeroslike oneslike fulllike emptylike randlike randnlike newzeros newones newfull newempty")
FINITE_TESTS = _names("isfinite isnan isinf isneginf isposinf allfinite floatstatus ampforeachnonfinitecheckandunscale")
REPLACEMENTS = FINITE_TESTS | _names("nantonum where select maskedfill maskedselect nanmean nansum ne eq")
LOGARITHMS = _names("log log2 log10 log1p xlogy logit")
ROOTS = _names("sqrt rsqrt")
EXPONENTIALS = _names("exp exp2 expm1 sinh cosh")
ARCS = _names("acos asin atanh arccos arcsin arctanh")
#: They, or their derivatives, have a pole or a limited domain, so small values are enough to break them.
SINGULAR = LOGARITHMS | ROOTS | DIVISIONS | ARCS | _names("pow norm vectornorm std")

_NORMALISING = re.compile(r"softmax|attention|attn|crossentropy|logsumexp|^exp$")
_COLLECTIVE = re.compile(
    r"(dist|inner)?(comm)?(all(reduce|gather|toall)|reducescatter|broadcast$|i?recv|receive|neighborexchange|batchisend)"
)
_UPDATE = re.compile(r"(fused)?(sparse)?(apply(?!rotary).+|adam.*|sgd|lamb|addcdiv)")
_WEIGHTED = re.compile(r"linear|dense|conv.*|embedding|prelu|(batch|layer|group|instance|rms)norm")


def normalises(name: str) -> bool:
    """Whether it turns a mask's -Inf into a weight of zero."""
    return bool(_NORMALISING.search(name))


def is_module(node: str) -> bool:
    return node.startswith(("Module.", "Cell."))


def is_collective(name: str, node: str) -> bool:
    return node.startswith("Distributed.") or bool(_COLLECTIVE.match(name))


def is_update(name: str) -> bool:
    return bool(_UPDATE.fullmatch(name))


def takes_weights(name: str) -> bool:
    """Whether every argument after the first is a parameter."""
    return bool(_WEIGHTED.fullmatch(name))
