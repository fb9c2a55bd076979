"""Saves one calculator of each kind into tests/saved/<format version>. Run it once, when the version goes up."""

from pathlib import Path

import pandas as pd
from samples import EVERY, build, sample

from apportion.calculators.archive import FORMAT_VERSION

folder = Path(__file__).parent / "saved" / str(FORMAT_VERSION)
folder.mkdir(parents=True)
sample(2, 120, 2, gaps=True).to_parquet(folder / "analysis.parquet")
results = []
for case in EVERY:
    calculator = build(case).fit(sample(1, 300, gaps=True))
    calculator.save(folder / f"{case.replace(' ', '-')}.apportion")
    results.append(
        calculator.calculate(folder / "analysis.parquet").to_arrow().to_pandas().assign(case=case.replace(" ", "-"))
    )
pd.concat(results).to_parquet(folder / "results.parquet")
