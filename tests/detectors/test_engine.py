import gc

from testkit.spans import evaluate_session
from tests.support.long_sessions import BOOK, TIMEOUT, build_turn
from trajectory.model import Turn


def test_discarded_evaluation_is_freed_without_a_garbage_collection():
    request = "Book me in for the test of reference cycles."
    gc.disable()
    try:
        assert evaluate_session(build_turn(request, (*BOOK[:2], TIMEOUT), reply="I've booked it.")).findings
        assert not [item for item in gc.get_objects() if type(item) is Turn and item.input == request]
    finally:
        gc.enable()
