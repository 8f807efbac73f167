"""The operations that only PyTorch has, or in which it differs from MindSpore, ATen's included."""

from dumpscope.formats.operations.shared_names import Table

TABLE: Table = {
    "is_view": "select unsafeview asstrided alias splitwithsizes unsafesplit reshapealias",
    "is_cast": "tocopy",
    "fills": "constantpadnd",
    "updates_weight": "(npu)?apply(?!rotary).+",
    "tests_finite": "ampforeachnonfinitecheckandunscale",
    "ends_in_root": "linalgvectornorm",
}
