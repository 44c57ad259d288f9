"""Whether a `Retry` wants another attempt, and after how long."""

from __future__ import annotations

import random
from typing import Any

from asyncdata._calls.awaitables import is_awaitable
from asyncdata._calls.http_errors import LONGEST_WAIT, retry_after
from asyncdata._plan.call_spec import Retry
from asyncdata._runtime.task_pool import being_cancelled
from asyncdata._runtime.threads import Outcome

_LONGEST_BACKOFF = 30.0


async def may_retry(retry: Retry | None, error: BaseException) -> Outcome:
    """The answer of `when`, or the error that it raised. It is asked only about errors among `on`."""
    if retry is None or retry.when is None or not isinstance(error, retry.on):
        return Outcome(True)
    try:
        answer: Any = retry.when(error)
        return Outcome(bool(await answer if is_awaitable(answer) else answer))
    except BaseException as raised:
        if being_cancelled(raised):
            raise
        if raised is not error and raised.__context__ is None:
            raised.__context__ = error
        return Outcome(error=raised)


def wait_before_retry(retry: Retry, failed_attempts: int, error: BaseException) -> float:
    longest = max(retry.backoff, _LONGEST_BACKOFF)
    backoff = min(retry.backoff * 2.0 ** min(failed_attempts - 1, 60), longest)
    # Not the global generator: users seed that, and every process would then wait alike.
    extra = retry.jitter and retry.jitter * random.SystemRandom().random()
    return max(backoff * (1 + extra), min((retry_after(error) or 0.0) * (1 + extra), LONGEST_WAIT))
