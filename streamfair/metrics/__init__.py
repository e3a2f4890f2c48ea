"""Fairness measures, all derived from one table of counts, and the same measures as River metrics."""

import lazy_loader

# The names are in __init__.pyi. River's metrics take a second to import, which a monitor should not pay.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
