import argparse
import gc
import sys
import time
import traceback

from tests.simulation.run import Failed, simulate

parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Run one seed, or a range of them.")
parser.add_argument("first", type=int)
parser.add_argument("end", type=int, nargs="?", help="the seed after the last")
parser.add_argument("-v", "--verbose", action="store_true", help="print all that happened")
parser.add_argument("-x", "--stop", action="store_true", help="stop at the first failure")
arguments = parser.parse_args()

gc.freeze()
gc.disable()  # A run's objects die with it, so one collection after each does the least work.
started, passed, failed = time.process_time(), 0, 0
for seed in range(arguments.first, arguments.end or arguments.first + 1):
    try:
        transcript, error = simulate(seed), None
    except Failed as failure:
        transcript, error = failure.transcript, failure
    if arguments.verbose:
        print("\n".join(transcript()))
        if error:
            traceback.print_exception(error.__cause__, file=sys.stdout)
    if error:
        print(f"{error}\n    {' '.join(repr(error.__cause__).split())[:300]}", flush=True)
    passed, failed = passed + (not error), failed + bool(error)
    if error and arguments.stop:
        break
    transcript = error = None
    gc.collect(0)
print(f"{passed} seeds passed and {failed} failed, in {time.process_time() - started:.1f} s of processor time")
sys.exit(bool(failed))
