"""Rewrites the tables of metrics.md from the metric catalogue."""

import re
from pathlib import Path

from apportion.metrics import catalogue

PAGE = Path(__file__).with_name("metrics.md")


def _formula(metric):
    numerator, denominator = getattr(metric, "numerator", "x"), getattr(metric, "denominator", None)
    if numerator in ("x", "cell", "payoff") or "CASE" in numerator or hasattr(metric, "by"):
        return ""
    if denominator != "1":
        return f"Σ `{numerator}` / Σ `{denominator}`"
    return f"{'√mean' if metric.root else 'mean'} of `{numerator}`"


def _table(group):
    lines = ["| Metric | Meaning | Formula | Range | Better | Macro |", "| --- " * 6 + "|"]
    for metric in group.values():
        lowest, highest = metric.range
        span = f"{'-∞' if lowest is None else lowest} to {'∞' if highest is None else highest}"
        cells = (f"`{metric.name}`", metric.summary, _formula(metric), span, metric.direction or "")
        lines.append("| " + " | ".join((*cells, f"`{metric.macro}`" if metric.macro else "")) + " |")
    return "\n".join(lines)


def generated():
    def fill(match):
        return f"<!-- {match[1]} -->\n{_table(getattr(catalogue, match[1]))}\n<!-- end -->"

    return re.sub(r"<!-- ([A-Z]+) -->.*?<!-- end -->", fill, PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(generated(), encoding="utf-8")
