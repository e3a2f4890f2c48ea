"""BLAKE2b (RFC 7693) of many short texts at once. It is a kernel, and `hashing.py` prepares its arguments.

Each text has a lane, and each step runs over all lanes, which the compiler turns into vector instructions.
"""

import numpy as np

from streamfair._columns.arrays import Array

MAX_BYTES = 128  # of a text: one block of the hash
WORDS = 16  # in a block, and in the working state
LANES = 128

# The fractional parts of the square roots of the first eight primes.
IV = np.array(
    [
        *(0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1),
        *(0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179),
    ],
    np.uint64,
)
_ROUNDS = 12
# The order in which each round takes the block's words.
_SIGMA = np.array(
    [
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
        [14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3],
        [11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4],
        [7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8],
        [9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13],
        [2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9],
        [12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11],
        [13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10],
        [6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5],
        [10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0],
    ]
)
# The words of the state that each step of a round mixes: its columns, and then its diagonals.
_STEPS = np.array(
    [
        *([0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15]),
        *([0, 5, 10, 15], [1, 6, 11, 12], [2, 7, 8, 13], [3, 4, 9, 14]),
    ]
)
_LENGTH_WORD = 12
_LAST_BLOCK_WORD = 14


def digest(data: Array, starts: Array, initial: Array, block: Array, state: Array, digests: Array) -> None:
    """Write the first two words of each text's hash to `digests`. It is wrong past `MAX_BYTES`.

    `initial` is the IV with the parameters mixed in. `block` and `state` are scratch, (WORDS, LANES) each.
    """
    for first in range(0, len(digests), LANES):
        n_lanes = min(LANES, len(digests) - first)
        for word in range(WORDS):
            value = initial[word] if word < len(initial) else IV[word - len(initial)]
            for lane in range(LANES):
                block[word, lane] = 0
                state[word, lane] = ~value if word == _LAST_BLOCK_WORD else value
        for lane in range(n_lanes):
            text = data[starts[first + lane] : starts[first + lane + 1]]
            state[_LENGTH_WORD, lane] ^= np.uint64(len(text))
            _load(text[:MAX_BYTES], block, lane)
        for number in range(_ROUNDS):
            order = _SIGMA[number % len(_SIGMA)]
            for step in range(len(_STEPS)):
                words = _STEPS[step]
                _mix(
                    state[words[0]],
                    state[words[1]],
                    state[words[2]],
                    state[words[3]],
                    block[order[2 * step]],
                    block[order[2 * step + 1]],
                )
        for lane in range(n_lanes):
            for word in range(2):
                mixed = state[word, lane] ^ state[word + len(initial), lane]
                digests[first + lane, word] = initial[word] ^ mixed


def _load(text: Array, block: Array, lane: int) -> None:
    whole_words = len(text) // 8
    for word in range(whole_words):
        value = np.uint64(0)
        for place in range(8):
            value |= np.uint64(text[np.uint64(8 * word + place)]) << np.uint64(8 * place)
        block[word, lane] = value
    for place in range(8 * whole_words, len(text)):
        block[whole_words, lane] |= np.uint64(text[place]) << np.uint64(8 * (place % 8))


def _mix(a_lanes: Array, b_lanes: Array, c_lanes: Array, d_lanes: Array, x: Array, y: Array) -> None:
    """The function G of the RFC."""
    for lane in range(len(x)):
        a = a_lanes[lane] + b_lanes[lane] + x[lane]
        d = _rotated(d_lanes[lane] ^ a, 32)
        c = c_lanes[lane] + d
        b = _rotated(b_lanes[lane] ^ c, 24)
        a += b + y[lane]
        d = _rotated(d ^ a, 16)
        c += d
        a_lanes[lane] = a
        b_lanes[lane] = _rotated(b ^ c, 63)
        c_lanes[lane] = c
        d_lanes[lane] = d


def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return (word >> np.uint64(bits)) | (word << np.uint64(64 - bits))
