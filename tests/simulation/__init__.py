"""The real model, reconciler and unit loops in one thread, with virtual time and faults drawn from one seed.

python -m tests.simulation 0 20000     runs those seeds
python -m tests.simulation 137 -v      replays one and prints all that happened
"""
