"""Times jobs in a process of their own, and prints the results as JSON. NannyML's environment runs this file too."""

import json
import os
import resource
import statistics
import sys
import time
import warnings

os.environ.update(NML_DISABLE_USAGE_LOGGING="1", NML_DISABLE_USER_ANALYTICS="1")
warnings.simplefilter("ignore")

import jobs  # noqa: E402 (the peer must not be imported before its usage reports are off)


def time_job(name, arguments, patience):
    """The median of three to nine runs; of fewer once `patience` seconds are spent."""
    timed, answer = getattr(jobs, name)(**arguments)
    seconds, result = [], None
    while len(seconds) < 9 and sum(seconds) < (patience if len(seconds) < 3 else patience / 4):
        result = None
        started = time.perf_counter()
        result = timed()
        seconds.append(time.perf_counter() - started)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {"seconds": statistics.median(seconds), "megabytes": megabytes, "answer": answer(result)}


def main():
    patience, outcomes = float(sys.argv[1]), []
    for name, arguments in json.load(sys.stdin):
        try:
            outcomes.append(time_job(name, arguments, patience))
        except Exception as error:  # One failure is one row of the table.
            outcomes.append({"error": f"{type(error).__name__}: {error}".splitlines()[0]})
    print("\n" + json.dumps(outcomes))


main()
