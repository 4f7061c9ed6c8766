"""Which hook a unit runs next: pure functions of a model's records and the time, with no queue behind them."""

from charmwire.steps.choose import next_due, next_step
from charmwire.steps.retries import inputs_digest, retry_time

__all__ = ["inputs_digest", "next_due", "next_step", "retry_time"]
