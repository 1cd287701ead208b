"""When to stop calling a provider that fails."""

from collections import deque
from typing import Literal

from notifyd.providers.base import Failure

RECENT_CALLS = 20


class Breaker:
    """closed, then open on failures; half-open once a probe passes; closed again by one good trial."""

    def __init__(self, threshold: int) -> None:
        self.state: Literal["closed", "open", "half_open"] = "closed"
        self.threshold = threshold
        # A failure is known by its recipient if it may concern only them, so that their refusals count once.
        self._in_a_row: set[object] = set()
        self._recent: deque[object | None] = deque(maxlen=RECENT_CALLS)

    def record(self, failure: Failure | None, recipient: str, *, is_trial: bool) -> None:
        is_fault = failure is not None and failure.kind in ("transient", "config")
        if failure and failure.kind == "throttled":
            return  # that pauses the provider, and says nothing of its health
        if is_trial:
            self._become("open" if is_fault else "closed")
        elif self.state != "closed":
            return  # a call from before it opened
        elif failure and is_fault:
            identity = recipient if failure.about_recipient else object()
            self._in_a_row.add(identity)
            self._recent.append(identity)
            mostly_failing = len(set(self._recent) - {None}) > RECENT_CALLS / 2
            if failure.kind == "config" or len(self._in_a_row) >= self.threshold or mostly_failing:
                self._become("open")
        else:
            self._in_a_row.clear()
            self._recent.append(None)

    def probe_passed(self) -> None:
        self._become("half_open")

    def _become(self, state: Literal["closed", "open", "half_open"]) -> None:
        self.state = state
        self._in_a_row.clear()
        self._recent.clear()
