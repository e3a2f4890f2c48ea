"""What is stored, and the only code that knows a stored format. docs/state-format.md describes it."""

from streamfair.state.codec import FORMAT, State, adopt_records, decode_state, encode_state

__all__ = ["FORMAT", "State", "adopt_records", "decode_state", "encode_state"]
