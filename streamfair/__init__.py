"""Assess and mitigate unfairness on event streams.

`audit` and `evaluate` work on a file or a frame, and a `Monitor` follows decisions as they are made.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use. So the command line starts
# without NumPy, and a monitor without Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
