"""The traits of an operation: all that diagnosis and comparison know about what it does."""

from dataclasses import dataclass

from dumpscope.formats.operations.shared_names import DATA_SLOTS, WEIGHT_SLOTS


@dataclass(frozen=True, slots=True, eq=False)
class Traits:
    """Each field is a column of the frameworks' tables, or follows from the node's name."""

    is_unknown: bool = False
    """No table names it, as with a custom operation."""
    is_module: bool = False
    is_parameter_gradient: bool = False
    """It is no operation, but the gradients of a module's parameters."""
    is_collective: bool = False
    receives_into_first: bool = False
    """A collective whose first argument is the buffer that it fills."""
    returns_early: bool = False
    """A receive that returns before its buffer is filled."""

    is_view: bool = False
    """It rearranges values and computes nothing."""
    is_cast: bool = False
    stacks: bool = False
    """Each of its inputs becomes one row of its result, unless it is given another axis."""
    fills: bool = False
    """It places values that it was given, so an Inf that first appears in it was put there on purpose."""
    selects: bool = False
    """It takes each element from one of two inputs."""
    limits: bool = False
    """It takes extremes or clamps, so an Inf can serve as a bound."""
    picks: bool = False
    """Its result is made of some of the values that it read, or leaves some out, and the others have no effect."""
    may_flip_sign: bool = False
    keeps_inf: bool = False
    """An Inf goes through it and stays an Inf."""
    normalises: bool = False
    """It turns a mask's -Inf into a weight of zero, as softmax does."""

    allocates: bool = False
    """Its result is uninitialised memory."""
    writes_into_first: bool = False
    """Its first argument is a destination, in whole or in part."""
    ignores_first: bool = False
    """No value of its first argument reaches its result."""
    reads_shape_only: bool = False
    in_place: bool = False
    assigns: bool = False
    updates_weight: bool = False
    """An optimizer's operation, whose first argument is the weight."""
    takes_weights: bool = False
    """Every argument after the first is a parameter."""
    may_take_weights: bool = False
    is_batch_norm: bool = False

    tests_finite: bool = False
    replaces_non_finite: bool = False
    """Programs use it to find missing values or to replace them."""
    inspects: bool = False
    """It tests values or hands them to Python, and leaves them as they are."""

    is_addition: bool = False
    is_subtraction: bool = False
    is_multiplication: bool = False
    multiplies_all: bool = False
    """Its result is a product of many values."""
    is_division: bool = False
    divides_by_first: bool = False
    is_logarithm: bool = False
    is_root: bool = False
    is_power: bool = False
    is_exponential: bool = False
    is_arc: bool = False
    """An inverse trigonometric function that is defined from -1 to 1."""
    is_norm: bool = False
    ends_in_root: bool = False
    """Its last step may be a root, whose slope at zero is infinite."""
    is_loss: bool = False
    is_class_loss: bool = False
    is_ctc_loss: bool = False
    is_deviation: bool = False
    """A variance or a standard deviation."""
    singular: bool = False
    """It or its derivative has a pole or a limited domain, so small values are enough to break it."""
    is_singular_derivative: bool = False

    sums: bool = False
    """Its terms can cancel, which enlarges a relative error."""
    averages: bool = False
    exponentiates: bool = False
    """It turns an absolute error into a relative one."""
    magnifies_small_inputs: bool = False
    saturates: bool = False

    is_softmax: bool = False
    is_log_softmax: bool = False
    is_sigmoid: bool = False
    is_tanh: bool = False
    is_relu: bool = False
    is_attention: bool = False
    is_batched_product: bool = False
    takes_logits: bool = False
    """It applies a softmax or a sigmoid of its own."""
    takes_log_probabilities: bool = False
    is_arithmetic: bool = False
    """It works on each element by itself, and broadcasts its inputs."""
    expands: bool = False
    adds_axis: bool = False
    has_zero_slope: bool = False
    is_random: bool = False

    def has_weight_in(self, slot: str) -> bool:
        """Whether the argument in that slot is a weight, by its keyword or its place."""
        return slot in WEIGHT_SLOTS or (self.takes_weights and slot not in DATA_SLOTS)
