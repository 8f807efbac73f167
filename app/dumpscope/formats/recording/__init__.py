"""The recordings that Dumpscope's own recorder writes."""

from dumpscope.formats.recording.adapter import Recording

__all__ = ["Recording"]
