"""The quickest thing that a user could write in place of `audit`: one query, which only counts."""

import sys

import duckdb

if __name__ == "__main__":
    path, group = sys.argv[1:]
    print(duckdb.sql(f"SELECT {group}, status, repaid, count(*) FROM '{path}' GROUP BY ALL").fetchall())
