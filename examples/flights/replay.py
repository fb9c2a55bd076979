"""Replays the flights night by night, as a scheduler would: files arrive, and `apportion run` says what it must.

python examples/flights/replay.py [FOLDER] [LAST_NIGHT]
"""

import contextlib
import io
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
from flights import FAULTS, days_until_labelled, scored_flights

from apportion.cli.app import app

FIRST_NIGHT, LAST_NIGHT = "2013-05-08", "2013-06-07"
MARK = ".flights-replay"


def apportion(command: str, *, quietly: bool = False) -> str:
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed if quietly else sys.stdout):
        if app(command.split(), standalone_mode=False):
            sys.exit(f"apportion {command} failed")
    return printed.getvalue()


def replay(nights: pd.DatetimeIndex) -> list[dict]:
    """In the current folder. Returns what each night had to say, but for incidents that only went on."""
    flights, told = scored_flights(), []
    flown = flights["scheduled_at"].dt.normalize()
    labelled = flown + pd.to_timedelta(days_until_labelled(flights), unit="D")
    for folder in ("flights", "labels"):
        Path(folder).mkdir()
    since = flown.min()
    for night in nights:
        name, now = f"{night:%Y-%m-%d}.parquet", f"--now {night + pd.Timedelta(days=1):%Y-%m-%d}"
        flights[flown.between(since, night)].drop(columns="late").to_parquet(f"flights/{name}", index=False)
        flights.loc[labelled.between(since, night), ["flight_id", "late"]].to_parquet(f"labels/{name}", index=False)
        if since == flown.min():
            print("$ apportion init flights/ --targets labels/ --y-true late")
            apportion(f"init flights/ --targets labels/ --y-true late {now}")
            print("\nEach night: apportion run monitor.toml")
        # Labels take up to 30 days, so older chunks need not be worked out again.
        recent = f"--since {night - pd.Timedelta(days=31):%Y-%m-%d}" * (since > flown.min())
        said = json.loads(apportion(f"run monitor.toml --format json {now} {recent}", quietly=True))["incidents"]
        news = [one | {"night": f"{night:%Y-%m-%d}"} for one in said if one["change"] != "ongoing"]
        for one in news:
            change = "past" if one["change"] == "new" and one["closed"] else one["change"]
            print(f"{one['night']}  {change:7} {one['severity']:8} {one['incident']}  {one['summary']}", flush=True)
        if not news:
            print(f"{night:%Y-%m-%d}  {'nothing new' if said else 'quiet'}", flush=True)
        told, since = told + news, night + pd.Timedelta(days=1)
    return told


def main(folder: str = "flights-demo", last_night: str = LAST_NIGHT) -> None:
    place = Path(folder)
    if (place / MARK).exists():
        for name in ("flights", "labels", "monitor-state"):
            shutil.rmtree(place / name, ignore_errors=True)
        for name in ("monitor.toml", "monitor-results.duckdb"):
            (place / name).unlink(missing_ok=True)
    elif place.exists() and any(place.iterdir()):
        sys.exit(f"{place} holds other files. Name a new folder.")
    place.mkdir(parents=True, exist_ok=True)
    (place / MARK).touch()
    print("A model of late arrivals on New York's flights of 2013, with labels that take up to 30 days. Planted in it:")
    print("".join(f"  {first} to {last}: {fault}\n" for fault, (first, last) in FAULTS.items()))
    with contextlib.chdir(place):
        replay(pd.date_range(FIRST_NIGHT, last_night))
        apportion("report monitor.toml", quietly=True)
    print(f"\nOpen the report: {place / 'report.html'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
