"""The host's side of the processes that run extensions. Nothing that a worker says or does is trusted."""

from sayso.workers.clock import Clock
from sayso.workers.connection import Ask
from sayso.workers.log import Log
from sayso.workers.plan import Plan
from sayso.workers.pool import Workers
from sayso.workers.worker import Worker

__all__ = ["Ask", "Clock", "Log", "Plan", "Worker", "Workers"]
