import time

# Seconds before a wait fails. It is long so that a loaded machine fails no test; a passing test never
# spends it.
PATIENCE = 30


def wait_until(condition, what="a condition", timeout=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
