"""Times one job in a process of its own, and prints the result as JSON. NannyML's environment runs this file too."""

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

SECONDS_A_JOB = 12


def main():
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    timed, answer = getattr(jobs, name)(**arguments)
    seconds, result = [], None
    # Up to nine runs: at least three, unless they are so slow that noise no longer matters.
    while len(seconds) < 9 and sum(seconds) < (SECONDS_A_JOB if len(seconds) < 3 else SECONDS_A_JOB / 4):
        result = None
        started = time.perf_counter()
        result = timed()
        seconds.append(time.perf_counter() - started)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({"seconds": statistics.median(seconds), "megabytes": megabytes, "answer": answer(result)}))


main()
