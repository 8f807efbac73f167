"""On the path of every Python that a test starts. One with torch otherwise spends a third of its life collecting."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
