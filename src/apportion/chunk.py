"""The chunkers, where NannyML's scripts look for them."""

from apportion.calculators.chunkers import (
    Chunk,
    Chunker,
    CountBasedChunker,
    DefaultChunker,
    PeriodBasedChunker,
    SizeBasedChunker,
)

__all__ = ["Chunk", "Chunker", "CountBasedChunker", "DefaultChunker", "PeriodBasedChunker", "SizeBasedChunker"]
