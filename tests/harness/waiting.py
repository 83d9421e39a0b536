import time


def eventually(condition, timeout=30):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
