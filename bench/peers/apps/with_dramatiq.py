"""Dramatiq on Redis. Many threads enqueue at once, so that Redis can cover them with one sync."""

import os

import dramatiq
from common import deliver, in_threads, serve
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Retries

dramatiq.set_broker(RedisBroker(host="127.0.0.1", port=int(os.environ["REDIS_PORT"]), middleware=[Retries()]))
task = dramatiq.actor(deliver)

if __name__ == "__main__":
    serve(in_threads(task.send))
