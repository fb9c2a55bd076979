"""Benchmark outcomes as the Markdown tables of docs/benchmarks.md."""

import re
from dataclasses import dataclass

from workloads import CALCULATORS, Row

PEERS = {
    "main": "NannyML",
    "specialists": "Peer",
    "interfaces": "Python API",
    "scale": "A tenth",
    "plan": "Without",
    "sources": "Parquet",
}


@dataclass(frozen=True)
class Outcome:
    row: Row
    ours: dict
    peer: dict | None
    differing: list

    @property
    def ratio(self):
        return self.peer["seconds"] / self.ours["seconds"]

    @property
    def verdict(self):
        if failure := self.ours.get("error") or (self.peer or {}).get("error"):
            return f"**failed**: {failure[:80]}"
        if self.differing:
            return f"**answers differ**: {', '.join(self.differing[:3])}"
        row = self.row
        if row.target is None and row.megabytes is None:
            return ""
        quick = row.target is None or (self.ratio >= row.target if self.peer else self.ours["seconds"] <= row.target)
        return "met" if quick and self.ours["megabytes"] <= (row.megabytes or float("inf")) else "**missed**"

    def cells(self):
        row = self.row
        if "failed" in self.verdict:
            return [row.title, "", "", "", "", "", "", self.verdict]
        # A target below 1 allows a multiple of the other side's time, and reads better as that.
        slower = row.target is not None and row.target < 1 and self.peer
        ratio = "" if not self.peer else f"{1 / self.ratio:.2f} of its time" if slower else f"{self.ratio:.3g}"
        target = (
            ""
            if row.target is None
            else f"at most {1 / row.target:.3g}"
            if slower
            else f"{row.target:g}{' s' * (not self.peer)}"
        )
        sides = [self.ours, self.peer]
        seconds = [f"{side['seconds']:.3g}" if side else "" for side in sides]
        memory = [f"{side['megabytes']:,.0f}" if side else "" for side in sides]
        return [row.title, *seconds, ratio, target, *memory, self.verdict]

    def brief(self):
        if self.verdict == "met":
            return f"{self.ratio:.1f}"
        return f"**{self.ratio:.2f}**" if self.verdict == "**missed**" else self.verdict.split(":")[0]


def _markdown(header, lines):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *lines))


def rewrite(page, suite, outcomes):
    if suite in PEERS:
        peer = PEERS[suite]
        header = ["Workload", "Seconds", f"{peer}, s", "Ratio", "Target", "Peak MB", f"{peer}, MB", ""]
        table = _markdown(header, [outcome.cells() for outcome in outcomes])
    else:
        briefs = {outcome.row.title: outcome.brief() for outcome in outcomes}
        variants = list(dict.fromkeys(title.split(" / ")[1] for title in briefs))
        lines = [[name, *(briefs.get(f"{name} / {variant}", "") for variant in variants)] for name in CALCULATORS]
        table = _markdown(["", *variants], lines)
    pattern = rf"(<!-- {suite} -->\n).*?(<!-- end -->)"
    page.write_text(re.sub(pattern, lambda match: f"{match[1]}{table}\n{match[2]}", page.read_text(), flags=re.DOTALL))
