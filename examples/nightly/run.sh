#!/usr/bin/env bash
# For cron. Labels arrive within 30 days, so older chunks are left as they are.
cd "$(dirname "$0")" || exit 1
since=${1:-$(python3 -c 'import datetime as d; print(d.date.today() - d.timedelta(30))')}

apportion run monitor.toml --since "$since" --fail-on critical
status=$?
if [ "$status" -eq 3 ]; then
    apportion report monitor.toml --output alert.html
fi
exit "$status"
