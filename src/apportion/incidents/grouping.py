"""Gathers episodes into incidents, in the order in which they could be known."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from apportion.incidents.evidence import ESTIMATED, GAP, RATE, REALIZED
from apportion.incidents.expectation import WINDOW
from apportion.incidents.feed import COLLAPSE, DEAD, EMPTY, STALE, UNMATCHED
from apportion.incidents.findings import SERIES, THRESHOLD

BROKEN = (DEAD, STALE, COLLAPSE, EMPTY, UNMATCHED)
"""The kinds of broken feed, the most telling first."""
_PERFORMANCE, _AS_BROKEN = "\x00performance", "\x00broken"
_NEVER = pd.Timestamp.max.floor("D")


@dataclass
class _Incident:
    id: str
    lead: Any
    critical: bool
    open_until: dict[tuple[str, bool], pd.Timestamp] = field(default_factory=dict)
    """By subject and whether critically, when its last episode about that closes."""
    successor: "tuple[_Incident, pd.Timestamp] | None" = None
    """The incident that has its episodes from that time on."""

    @property
    def closes(self) -> pd.Timestamp:
        return max(self.open_until.values())

    def add(self, subject: tuple[str, bool], closes: pd.Timestamp) -> None:
        self.open_until[subject] = max(closes, self.open_until.get(subject, closes))

    def hand_over(self, successor: "_Incident", time: pd.Timestamp) -> None:
        self.successor = successor, time
        for subject, closes in self.open_until.items():
            successor.add(subject, closes)

    def as_of(self, time: pd.Timestamp) -> "_Incident":
        """Warnings that long outlast the critical fault that they began with go on as an incident of their own."""
        mended = max((closes for (_, critical), closes in self.open_until.items() if critical), default=_NEVER)
        if not self.critical or mended == _NEVER:
            return self
        parting = mended + WINDOW * (self.lead.chunk_end - self.lead.chunk_start)
        if parting > min(time, self.closes):
            return self
        self.hand_over(rest := _Incident(_identifier(self.id), self.lead, critical=False), parting)
        return rest

    def began_with(self, episode: Any) -> bool:
        """The times at which each may have begun lie within a period of each other."""
        if {episode.kind, self.lead.kind} & {STALE, UNMATCHED} and episode.subject != self.lead.subject:
            return False
        period = episode.chunk_end - episode.chunk_start
        return bool(episode.earliest <= self.lead.chunk_end + period / 2 and self.lead.earliest <= episode.chunk_end)

    def is_about(self, episode: Any) -> bool:
        """A critical episode counts only those that are critical too."""
        subject = episode.subject + _AS_BROKEN * (episode.kind in BROKEN)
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
    ranks = {kind: rank for rank, kind in enumerate((*BROKEN, THRESHOLD, RATE, REALIZED, ESTIMATED))}
    episodes = episodes.assign(
        subject=subject.mask(is_performance, _PERFORMANCE),
        closes=episodes["closed_at"].fillna(_NEVER),
        precedence=episodes["kind"].mask(episodes["rule"] == THRESHOLD, THRESHOLD).map(ranks).fillna(len(ranks)),
        is_dated=~episodes["chunk_key"].str.startswith("[") | (episodes["chunk_start"].dt.year != 1970),
    )
    order = ["chunk_end", "critical", "precedence", "size", *SERIES]
    return episodes.sort_values(order, ascending=[name not in ("critical", "size") for name in order]), codes


def _identifier(*parts: object) -> str:
    return f"I-{hashlib.sha256(repr(list(map(str, parts))).encode()).hexdigest()[:6]}"


def _opened(episode: Any, live: list[_Incident]) -> _Incident:
    """A critical incident takes in the warnings that began with it."""
    name = _identifier(*(getattr(episode, name) for name in (*SERIES, "chunk_key", "chunk_start", "critical")))
    incident = _Incident(name, episode, episode.critical)
    for warning in live:
        if not warning.critical and warning.began_with(episode):
            warning.hand_over(incident, episode.chunk_end)
    return incident


def _homes(episodes: pd.DataFrame, end: pd.Timestamp) -> dict[int, _Incident]:
    live: list[_Incident] = []
    homes = {}
    for episode in episodes.itertuples():
        time = episode.chunk_end
        live = [one for one in (one.as_of(time) for one in live if not one.successor) if one.closes >= time]
        comparable = [one for one in live if one.lead.is_dated == episode.is_dated]
        options = [one for one in reversed(comparable) if one.critical or not episode.critical]
        related = [one for one in options if one.began_with(episode)] or [o for o in options if o.is_about(episode)]
        if not related:
            live += (related := [_opened(episode, comparable)])
        homes[episode.Index] = home = max(related, key=lambda one: one.critical)
        for subject in {episode.subject, episode.subject + _AS_BROKEN * (episode.kind in BROKEN)}:
            home.add((subject, episode.critical), episode.closes)
    for one in live:
        if not one.successor:
            one.as_of(end)
    return homes


def group(findings: pd.DataFrame) -> pd.DataFrame:
    """The findings in order of time, with `incident`, `precedence` and, if another carries it on, `taken_in_by`."""
    findings = findings.sort_values("chunk_end", kind="stable", ignore_index=True)
    episodes, codes = _episodes(findings)
    times = findings["chunk_end"].to_numpy()
    incidents, successors = np.full((2, len(findings)), None)
    homes, places = _homes(episodes, findings["chunk_end"].max()), findings.groupby(codes).indices
    for episode, home in homes.items():
        left = places[episode]
        while home.successor:
            successor, time = home.successor
            before = times[left] < time.to_datetime64()
            incidents[left[before]], successors[left[before]] = home.id, successor.id
            home, left = successor, left[~before]
        incidents[left] = home.id
    episodes = episodes.sort_index()
    return findings.assign(
        incident=incidents,
        # A successor that has had no finding of its own yet is none so far.
        taken_in_by=np.where(pd.Series(successors).isin(set(incidents)), successors, None),
        critical=episodes["critical"].to_numpy()[codes],
        precedence=episodes["precedence"].to_numpy()[codes],
    )
