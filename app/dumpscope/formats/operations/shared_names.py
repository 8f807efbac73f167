"""The operations that PyTorch and MindSpore name alike.

A table gives, for a trait, regular expressions that match whole names as `lookup.plain_name` spells them.
"""

Table = dict[str, str]

TABLE: Table = {
    "is_collective": "(dist|inner)?(comm)?(all(reduce|gather|toall)|reducescatter|i?recv|receive|batchisend).* "
    "(dist|inner)?(comm)?broadcast",
    "is_view": "getitem view viewas reshape flatten unflatten squeeze unsqueeze expand expandas broadcastto permute "
    "transpose t contiguous clone detach narrow slice split chunk unbind identity",
    "is_cast": "to type typeas float half bfloat16 double",
    "stacks": "stack",
    "fills": "maskedfill where full fulllike newfull fill filldiagonal indexfill indexput scatter maskedscatter "
    "setitem pad constantpad triu tril",
    "selects": "where",
    "limits": "max min amax amin maximum minimum clamp clip clampmin clampmax topk sort argmax argmin "
    "aminmax kthvalue (adaptive)?maxpool",
    "picks": "gather indexselect maskedselect take takealongdim index diag diagonal embedding nllloss "
    "nan(mean|sum|median|quantile) fmax fmin",
    "may_flip_sign": "neg negative sub rsub subtract mul multiply abs div truediv",
    "keeps_inf": "add baddbmm cat concat stack tile repeat repeatinterleave gather indexselect flip roll copy "
    "logsoftmax logsumexp logaddexp",
    "normalises": ".*(softmax|attention|attn|crossentropy|logsumexp).* exp",
    "allocates": "empty emptylike newempty emptystrided",
    "writes_into_first": "setitem copy fill zero uniform normal random bernoulli exponential truncnormal "
    "kaiminguniform xavieruniform constant indexcopy indexput scatter maskedscatter",
    "reads_shape_only": "(zeros|ones|full|empty|rand|randn|randint)like new(zeros|ones|full|empty)",
    "updates_weight": "(fused)?(sparse)?(adam.*|sgd|lamb|addcdiv)",
    "takes_weights": "linear conv(?!ert).* embedding(bag)? prelu .*(batch|layer|group|instance|rms)norm",
    "may_take_weights": ".*matmul .*gather",
    "tests_finite": "isfinite isnan isinf isneginf isposinf",
    "replaces_non_finite": "nantonum maskedfill maskedselect nanmean nansum ne eq",
    "inspects": "eq ne lt le gt ge (not|less|greater)?equal less greater isclose allclose item tolist (as)?numpy",
    "is_addition": "add",
    "is_subtraction": "sub",
    "is_multiplication": "mul",
    "multiplies_all": ".*prod.* .*det matrix(power|exp)",
    "is_division": "div truediv divide truedivide floordiv reciprocal inv mod remainder fmod normalize",
    "divides_by_first": "reciprocal inv",
    "is_logarithm": "log log2 log10 log1p xlogy logit",
    "is_root": "sqrt rsqrt",
    "is_power": "pow",
    "is_exponential": "exp exp2 expm1 sinh cosh",
    "is_arc": "acos asin atanh arccos arcsin arctanh",
    "is_norm": ".*norm.*",
    "ends_in_root": "norm vectornorm std",
    "is_batch_norm": ".*batchnorm.*",
    "is_loss": ".*loss.* kldiv",
    "is_class_loss": ".*crossentropy.* nllloss",
    "is_ctc_loss": "(cudnn)?ctcloss",
    "is_deviation": "(std|var)(mean)?",
    "sums": "(?!.*padd).*add.* r?sub.* .*(sum|allreduce|reducescatter|l1loss).*",
    "averages": ".*(mean|avg).*",
    "exponentiates": ".*(exp(?!and)|softmax|entropy|attention).* (sin|cos).*",
    "magnifies_small_inputs": "log(2|10)? .*(reciprocal|sqrt|pow).*",
    "saturates": ".*(tanh|sigmoid).*",
    "is_softmax": "(safe)?softmax",
    "is_log_softmax": "logsoftmax",
    "is_sigmoid": "sigmoid",
    "is_tanh": "tanh",
    "is_relu": "relu6?",
    "is_attention": ".*attention(?!.*backward).*",
    "is_batched_product": "bmm baddbmm batchmatmul matmul einsum",
    "takes_logits": "logsoftmax crossentropy(loss)? .*withlogits(loss)?",
    "takes_log_probabilities": "nllloss(2d)?(forward)?",
    "is_arithmetic": "add r?sub mul div truediv realdiv neg abs pow square exp minimum clamp",
    "expands": "expand expandas broadcastto",
    "adds_axis": "unsqueeze expanddims",
    "has_zero_slope": "round sign sgn floor ceil trunc heaviside",
    "is_random": "rand randn randint randperm normal uniform random multinomial",
}

#: In-place operations that overwrite every value of their first argument.
OVERWRITING = ("copy", "fill", "zero", "normal", "uniform", "bernoulli", "random")

#: The keyword argument into which any operation can write its result.
OUT_SLOT = "out"
#: What a collective that `receives_into_first` may call that argument.
RECEIVING_SLOTS = ("0", "tensor", "output", "tensor_list", "output_tensor")
#: What an operation that `takes_weights` may call the argument that is no weight.
DATA_SLOTS = ("0", "input")
WEIGHT_SLOTS = ("weight", "bias")
#: A batch norm's running statistics, by the slots in which PyTorch passes them.
RUNNING_STATISTICS = {
    "1": "running_mean",
    "2": "running_var",
    "running_mean": "running_mean",
    "running_var": "running_var",
}
#: The argument of a class loss that names the label to leave out, and its default.
IGNORED_LABEL = "ignore_index", "-100"
#: The argument that names the axis along which an operation works.
AXIS_SLOT = "dim"
#: The argument that scales the second term of an addition.
SCALE_SLOT = "alpha"

#: Types, as dumps spell them, for the recommended watchpoints.
RELU_TYPES = ("ReLU", "ReLUV2", "ReLU6", "relu", "relu_", "relu6")
LAYER_TYPES = (
    *("MatMul", "BatchMatMul", "Dense", "Conv2DBackpropFilter", "Conv2DBackpropInput"),
    *("linear", "matmul", "conv2d"),
)
