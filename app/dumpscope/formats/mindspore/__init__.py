"""The dump formats that MindSpore and Ascend write."""

from dumpscope.formats.mindspore.ascend_layout import Ascend
from dumpscope.formats.mindspore.bin_layout import MindSporeBin
from dumpscope.formats.mindspore.rank_layout import MindSpore

__all__ = ["Ascend", "MindSpore", "MindSporeBin"]
