"""The dumps of msprobe (mindstudio-probe), from PyTorch and from MindSpore."""

from dumpscope.formats.msprobe.adapter import Msprobe

__all__ = ["Msprobe"]
