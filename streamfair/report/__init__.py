"""What people look at: the live page, reports, diagnoses and evaluations. The figures come from `results`."""

import lazy_loader

# The names are in __init__.pyi. The command line imports the blocks, and must start without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
