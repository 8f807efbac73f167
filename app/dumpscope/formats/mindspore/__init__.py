"""The dumps that MindSpore and Ascend write."""

from dumpscope.formats.mindspore.ascend import Ascend
from dumpscope.formats.mindspore.ranks import MindSpore
from dumpscope.formats.mindspore.raw import MindSporeBin

__all__ = ["Ascend", "MindSpore", "MindSporeBin"]
