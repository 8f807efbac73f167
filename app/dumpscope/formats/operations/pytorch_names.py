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

#: The operators below torch's functions, which only a recording shows.
RECORDED: Table = {
    "is_view": "unfold diagonal unsafe(chunk|splitwithsizes) viewas(real|complex) conj negview values indices "
    "(view|t|transpose|permute|expand|slice|select|squeeze|unsqueeze|unbind|split|splitwithsizes|alias|liftfresh)copy",
    "fills": "scalar diagembed (diagonal|slice|select|asstrided)scatter (unsafe)?indexput(impl)? indexcopy put",
    "limits": "(adaptive)?maxpool.*(?<!backward) cummax cummin (nan)?median mode hardtanh relu searchsorted bucketize",
    "picks": "unsafeindex embeddingbag.* unique.* nonzero.* (diagonal|slice|select)scatter "
    "(threshold|hardtanh)backward",
    "keeps_inf": "index unsafeindex chunkcat logcumsumexp",
    "may_take_weights": "(add|badd)?b?mm (add)?mv",
    "takes_weights": "addmm .*rnn(layer)? thnnfused.*cell",
    "inspects": "any all equal isin assertasync",
    "is_class_loss": "nllloss(2d)?forward",
}
