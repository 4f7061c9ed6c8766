"""Which hook a unit runs next: pure functions of a model's records and the time, with no queue behind them."""

from charmwire.uniter.resolver import next_due, next_step
from charmwire.uniter.retries import inputs_digest, retry_time

__all__ = ["inputs_digest", "next_due", "next_step", "retry_time"]
