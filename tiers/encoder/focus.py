"""Chooses the tokens that go on from the first head to the deeper layers."""

import numpy as np
from numpy.typing import NDArray

RADIUS_TOKENS = 24
WHOLE_TOKENS = 128
"""A text this short goes on whole: its last line may show that it is a word problem."""


def focus(is_suspect: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The suspect tokens, their neighbours and the two that frame the text; or none at all.

    What lies further off still counts: the first layers have mixed it into their states.
    """
    reach = np.convolve(np.pad(is_suspect[1:-1], 1), np.ones(2 * RADIUS_TOKENS + 1))
    is_kept: NDArray[np.bool_] = reach[RADIUS_TOKENS:-RADIUS_TOKENS] > 0
    is_kept[[0, -1] if len(is_kept) > WHOLE_TOKENS else slice(None)] = is_kept.any()
    return is_kept
