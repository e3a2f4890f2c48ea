"""Steps from each stored format to the next. They work on plain data and import none of today's classes.

A released step never changes. The files in tests/golden are what they are tested on.
"""

import sqlite3
from collections.abc import Callable

from streamfair.state.codec import State
from streamfair.state.migrations import service

# By format, the step that changes a state file's tables to the next format and returns its new checkpoint.
STATE_FILE_STEPS: dict[int, Callable[[sqlite3.Connection, State], State]] = {1: service.from_format_1}
