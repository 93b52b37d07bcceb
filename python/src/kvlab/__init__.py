"""Run KV-cache eviction experiments and studies on a kvlab server."""

from kvlab._lab import Lab, connect, start
from kvlab._results import Run, Study
from kvlab._server import KvlabError

__all__ = ["KvlabError", "Lab", "Run", "Study", "connect", "start"]
