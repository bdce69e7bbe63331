"""The compiled engine: it trains a `Blueprint`, one whole fit per thread, without the GIL."""

from foldwise.engines.compiled.engine import CompiledEngine, TrainedNetwork

__all__ = ["CompiledEngine", "TrainedNetwork"]
