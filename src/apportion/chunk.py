"""The chunkers, where NannyML's scripts look for them."""

from apportion.calculators.splitting import Chunk
from apportion.chunks import Chunker, CountBasedChunker, DefaultChunker, PeriodBasedChunker, SizeBasedChunker

__all__ = ["Chunk", "Chunker", "CountBasedChunker", "DefaultChunker", "PeriodBasedChunker", "SizeBasedChunker"]
