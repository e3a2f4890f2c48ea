"""Run the benchmarks one at a time, and print their tables: python -m benchmarks --data FOLDER [NAME ...]"""

import os
import platform
import subprocess
import sys

from benchmarks.harness import STREAMS, data_folder, table

NAMES = (
    "monitor scale commands kafka crashes fleet reports spark alerts controls amounts learners "
    "learners_defaults learners_splits learners_speed preprocessing anomaly diagnosis explanations weights"
)

folder = data_folder()
sources = [[f"{name}.parquet", stream.source] for name, stream in STREAMS.items()]
table(f"Data, on {os.cpu_count()} cores with Python {platform.python_version()}", ["File", "Source"], sources)
if missing := [file for file, _ in sources if not (folder / file).exists()]:
    sys.exit(f"{folder} lacks {', '.join(missing)}. docs/benchmarks.md says how to make them.")
for name in sys.argv[3:] or NAMES.split():
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", "--data", folder], check=True)
