"""Records a PyTorch run from inside its own process.

This folder is copied into other Python environments, so it needs only Python 3.9, the standard library and torch.
"""

from .context import Recorder
from .options import RunStopped

__all__ = ["Recorder", "RunStopped"]
