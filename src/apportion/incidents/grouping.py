"""Gathers episodes into incidents, in the order in which they could be known."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from apportion.incidents.evidence import ESTIMATED, GAP, RATE, REALIZED
from apportion.incidents.feed import COLLAPSE, DEAD, EMPTY, STALE, UNMATCHED
from apportion.incidents.findings import SERIES

BROKEN = (DEAD, STALE, COLLAPSE, EMPTY, UNMATCHED)
"""The kinds of broken feed, the most telling first."""
_PERFORMANCE = "\x00performance"
_NEVER = pd.Timestamp.max.floor("D")


@dataclass
class _Incident:
    id: str
    lead: Any
    open_until: dict[tuple[str, bool], pd.Timestamp] = field(default_factory=dict)
    """By subject and whether critically, when its last episode about that closes."""
    closes: pd.Timestamp = pd.Timestamp.min
    taken_in: tuple[str, pd.Timestamp] | None = None

    def add(self, subject: tuple[str, bool], closes: pd.Timestamp) -> None:
        self.open_until[subject] = max(closes, self.open_until.get(subject, closes))
        self.closes = max(self.closes, closes)

    def began_with(self, episode: Any) -> bool:
        """The times at which each may have begun lie within a period of each other."""
        period = episode.chunk_end - episode.chunk_start
        return bool(episode.earliest <= self.lead.chunk_end + period / 2 and self.lead.earliest <= episode.chunk_end)

    def is_about(self, episode: Any) -> bool:
        """A critical episode counts only those that are critical too."""
        subject = episode.subject + "\x00broken" * (episode.kind in BROKEN)
        ends = (self.open_until.get((subject, flag), pd.Timestamp.min) for flag in {True, episode.critical})
        return max(ends) >= episode.chunk_end


def _episodes(findings: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Each episode's first finding, and each finding's episode. One that turns critical is from then on another."""
    number = findings.groupby([*SERIES, "first_seen"], sort=False).ngroup()
    critical = findings["critical"].groupby(number).cummax()
    codes, _ = pd.factorize(2 * number + critical)
    episodes = findings.assign(critical=critical).iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)
    is_performance = episodes["kind"].isin((REALIZED, ESTIMATED, GAP, DEAD))
    subject = episodes["column_name"].where(episodes["column_name"] != "", episodes["metric"])
    ranks = {kind: rank for rank, kind in enumerate((*BROKEN, RATE, REALIZED, ESTIMATED))}
    episodes = episodes.assign(
        subject=subject.mask(is_performance, _PERFORMANCE),
        closes=episodes["closed_at"].fillna(_NEVER),
        precedence=episodes["kind"].map(ranks).fillna(len(ranks)),
    )
    order = ["chunk_end", "critical", "precedence", "size", *SERIES]
    return episodes.sort_values(order, ascending=[name not in ("critical", "size") for name in order]), codes


def _identifier(episode: Any) -> str:
    named = repr([getattr(episode, name) for name in (*SERIES, "chunk_key", "critical")] + [str(episode.chunk_start)])
    return f"I-{hashlib.sha256(named.encode()).hexdigest()[:6]}"


def group(findings: pd.DataFrame) -> pd.DataFrame:
    """The findings in order of time, with `incident`, `precedence` and, if a critical one took it in, `taken_in_by`."""
    findings = findings.sort_values("chunk_end", kind="stable", ignore_index=True)
    episodes, codes = _episodes(findings)
    live: list[_Incident] = []
    homes: dict[int, _Incident] = {}
    for episode in episodes.itertuples():
        live = [one for one in live if one.closes >= episode.chunk_end and not one.taken_in]
        options = [one for one in reversed(live) if one.lead.critical or not episode.critical]
        related = [one for one in options if one.began_with(episode)] or [o for o in options if o.is_about(episode)]
        home = max(related, key=lambda one: one.lead.critical) if related else _Incident(_identifier(episode), episode)
        if not related:
            for warning in [one for one in live if not one.lead.critical and one.began_with(episode)]:
                warning.taken_in = (home.id, episode.chunk_end)
                for subject, closes in warning.open_until.items():
                    home.add(subject, closes)
            live.append(home)
        for subject in {episode.subject, episode.subject + "\x00broken" * (episode.kind in BROKEN)}:
            home.add((subject, episode.critical), episode.closes)
        homes[episode.Index] = home

    episodes, ordered = episodes.sort_index(), [homes[at] for at in range(len(homes))]
    own = pd.Series([home.id for home in ordered], dtype="str").to_numpy()[codes]
    takers = pd.Series([home.taken_in and home.taken_in[0] for home in ordered], dtype=object).to_numpy()[codes]
    times = pd.DatetimeIndex([home.taken_in[1] if home.taken_in else _NEVER for home in ordered]).to_numpy()[codes]
    moved = findings["chunk_end"].to_numpy() >= times
    return findings.assign(
        incident=np.where(moved, takers, own),
        taken_in_by=np.where(moved, None, takers),
        critical=episodes["critical"].to_numpy()[codes],
        precedence=episodes["precedence"].to_numpy()[codes],
    )
