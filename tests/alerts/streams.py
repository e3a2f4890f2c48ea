import numpy as np

from streamfair.state import decode_state, encode_state


def feed(monitor, rng, n, rates, shares=(0.8, 0.2), **columns):
    """Send n decisions of the groups a, b, c and so on, selected at `rates`."""
    group = rng.choice(len(rates), n, p=shares)
    names = np.array([*"abcd", *map(str, range(len(rates)))])
    decision = rng.random(n) < np.take(rates, group)
    monitor.update_many(decision=decision, groups={"g": names[group]}, **columns)
    return group, decision


def changes(monitor, kind):
    return [change for change in monitor.drain_transitions() if isinstance(change.alert, kind)]


def restarted(old, new):
    new.restore(decode_state(*encode_state(old.state())))
    return new
