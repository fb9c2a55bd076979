# With dbt-duckdb, beside the files of `apportion demo`:
#   apportion macros | duckdb warehouse.duckdb
#   dbt run
name: loan_monitoring
profile: loan_monitoring
flags:
  send_anonymous_usage_stats: false
