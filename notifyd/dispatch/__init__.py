"""Getting queued deliveries to providers: lanes, limits, breakers and what follows each call."""

from notifyd.dispatch.dispatcher import Dispatcher

__all__ = ["Dispatcher"]
