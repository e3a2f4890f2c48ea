"""The generated loan stream that `streamfair demo` monitors."""

from streamfair.demo.loans import EVENTS, FEATURES, loan_config, loan_events

__all__ = ["EVENTS", "FEATURES", "loan_config", "loan_events"]
