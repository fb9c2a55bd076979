"""Every choice made for speed or memory. The defaults are the plain plan, whose answers every other must give."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from apportion.plan.profile import Stretch

LABELS, SCORES, SCORES_ALONE = "labels", "labels and scores", "scores"


@dataclass(frozen=True, repr=False)
class Plan:
    """planner.py says what each field does, and when."""

    pieces: tuple[Stretch, ...] = ()
    pieces_in_place: bool = False
    partial_sums: bool = False
    in_order: bool = False
    order_by_identifier: bool = False
    copy_rows: bool = False

    cells: str | None = None
    one_formula: bool = False
    quick_variance: bool = False
    quantile_rows: int | None = None
    bracket_medians: bool = False

    part_type: str = "INTEGER"
    chunk_is_part: bool = False
    count_ranks: bool = False
    integer_sums: bool = False
    positives_only: bool = False
    labels_complete: bool = False
    scores_complete: bool = False

    column_batches: bool = False
    grid_bins: int = 0
    listed_levels: int = 0
    spelled_products: int = 0

    why: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def plain(cls) -> "Plan":
        return cls()

    def __repr__(self) -> str:
        shown = vars(self) | {"pieces": len(self.pieces)}
        lines = [f"{name} = {shown[name]}: {reason}." for name, reason in self.why.items()]
        return "\n".join(lines) or "The plain plan."
