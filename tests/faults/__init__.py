"""Three real controllers on three hosts, under load, while things are killed, frozen and cut off.

python -m tests.faults --seconds 600 --seed 1
"""
