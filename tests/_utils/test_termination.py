import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairreg._utils.termination import ENDING, unwinding_on_termination

SIGNALLED_TWICE = """
import signal, sys
from fairreg._utils.termination import unwinding_on_termination
number = int(sys.argv[1])
signal.signal(number, getattr(signal, sys.argv[2]))
with unwinding_on_termination():
    try:
        signal.raise_signal(number)
        print("went on", flush=True)
    finally:
        signal.raise_signal(number)
        print("cleaned up", flush=True)
"""


def signalled(number, disposition):
    command = [sys.executable, "-c", SIGNALLED_TWICE, str(int(number)), disposition]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()


@pytest.mark.parametrize("number", ENDING)
def test_a_process_cleans_up_and_then_ends_by_its_signal(number):
    assert signalled(number, "SIG_DFL") == (-number, ["cleaned up"])


def test_nohup_still_protects_it():
    assert signalled(signal.SIGHUP, "SIG_IGN") == (0, ["went on", "cleaned up"])


def test_handlers_are_put_back_and_left_alone_by_other_threads():
    def handlers():
        return list(map(signal.getsignal, ENDING))

    before, guarded = handlers(), unwinding_on_termination()(handlers)
    assert guarded() != before == handlers()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(guarded).result() == before
