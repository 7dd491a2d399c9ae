import threading
from functools import partial

import pytest

from storage.backends.call_thread import CallThread

pytestmark = pytest.mark.anyio


async def test_calls_run_in_order_and_survive_cancellations_and_errors():
    thread, started, released, values = CallThread(), threading.Event(), threading.Event(), []
    running = thread.submit_call(lambda: started.set() or released.wait())
    first, queued, second = (thread.submit_call(partial(values.append, value)) for value in range(3))
    failing = thread.submit_call(partial(int, "x"))
    started.wait()
    running.cancel()
    queued.cancel()
    thread.stop()
    released.set()
    with pytest.raises(ValueError, match="invalid literal"):
        await failing
    assert (first.done(), second.done(), values) == (True, True, [0, 2])
    with pytest.raises(RuntimeError, match="stopped"):
        thread.submit_call(list)
