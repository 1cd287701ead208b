"""What intake and dispatch share: the running parts, and the steps that both take on a message."""

from notifyd.core.context import Core

__all__ = ["Core"]
