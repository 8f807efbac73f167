"""The `plain` format: folders of tensor files, from any framework."""

from dumpscope.formats.plain.adapter import Plain

__all__ = ["Plain"]
