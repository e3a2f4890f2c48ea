"""The parameters and the arrays of the four learners, from format 1 to format 2."""

from streamfair.state.codec import State


def upgrade(class_name: str, parameters: State, state: State) -> tuple[State, State]:
    """Format 1 repeated the parameters inside the state, as its "recipe"."""
    return parameters, {key: value for key, value in state.items() if key != "recipe"}
