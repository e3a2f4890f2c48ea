"""Inject a known bias into a stream, to see which measures notice it."""

from streamfair.lab.bias import label_bias, sample_bias

__all__ = ["label_bias", "sample_bias"]
