"""The compiled engine: it trains a `ModelSpec`, one whole fit per thread, without the GIL."""

from foldwise.engines.compiled.engine import CompiledEngine, CompiledPredictor

__all__ = ["CompiledEngine", "CompiledPredictor"]
