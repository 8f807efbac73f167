"""The operations that only MindSpore has, or in which it differs from PyTorch."""

from dumpscope.formats.operations.shared_names import Table

TABLE: Table = {
    "is_collective": "(dist|inner)?(comm)?neighborexchange.*",
    "is_view": "expanddims stridedslice splitwithsize tensormove transdata stopgradient",
    "is_cast": "cast",
    "fills": "select tensorscatterupdate tensorscatterelements",
    "selects": "select",
    "limits": "reducemax reducemin argmaxwithvalue argminwithvalue maxdim mindim clipbyvalue",
    "may_flip_sign": "muls realdiv",
    "keeps_inf": "adds addn biasadd",
    "writes_into_first": "assign",
    "ignores_first": "assign",
    "assigns": "assign.*",
    "updates_weight": "(fused)?(sparse)?apply(?!rotary).+",
    "takes_weights": "dense biasadd",
    "tests_finite": "allfinite floatstatus",
    "is_multiplication": "muls",
    "is_division": "realdiv",
    "sums": "assignsub",
}
