import threading
import time

from dumpscope.storage.parallel_io import on_threads


def test_calls_within_calls_share_one_limit_and_all_finish():
    most, before = [], threading.active_count()

    def wait(number):
        most.append(threading.active_count())
        time.sleep(0.005)
        return number

    assert on_threads(lambda _: sum(on_threads(wait, range(40))), range(40)) == [780] * 40
    # Threads that have finished may take a moment to go; without the limit there would be a thousand.
    assert 32 < max(most) - before < 512
