"""`python -m tests.worlds N [FIRST]` tries N worlds, and prints the seeds of those that fail."""

import logging
import sys
import tempfile
import traceback
from pathlib import Path

from tests.worlds.checks import check_world

if __name__ == "__main__":
    logging.disable()
    n, first = map(int, [*sys.argv[1:], 0][:2])
    failed = 0
    for seed in range(first, first + n):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check_world(seed, Path(folder))
            except Exception:
                failed += 1
                print(f"World {seed}:\n{traceback.format_exc(-2)}", flush=True)
    print(f"{n - failed} passed, {failed} failed")
    sys.exit(failed > 0)
