"""All that is known of one pair of steps."""

from dataclasses import dataclass, field

from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.step_judgement import MeasuredStep, StepJudgement
from dumpscope.model.comparison import Divergence


@dataclass
class JudgedStep:
    """A measured step, and its judgement once there is one."""

    step: ComparedStep
    measured: MeasuredStep
    judgement: StepJudgement | None = None
    gaps: list[str] = field(default_factory=list)
    """Why its verdict cannot be clean."""
    notes: list[str] = field(default_factory=list)
    is_port: bool = False
    inputs_differ: bool = False
    """In shape."""
    final: int | None = None
    """For a port, the place of its result."""
    divergence: Divergence | None = None
    """For a port."""
