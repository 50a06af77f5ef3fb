"""Chooses the tokens that go on from one stage of the model to the next, dearer one."""

import numpy as np
from numpy.typing import NDArray

RADIUS_TOKENS = 16
WHOLE_TOKENS = 96
"""A text this short goes on whole: its last line may show that it is a word problem."""


def focus(is_suspect: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The suspect tokens, their neighbours and the two that frame the text; or none at all."""
    reach = np.convolve(np.pad(is_suspect[1:-1], 1), np.ones(2 * RADIUS_TOKENS + 1))
    is_kept: NDArray[np.bool_] = reach[RADIUS_TOKENS:-RADIUS_TOKENS] > 0
    is_kept[[0, -1] if len(is_kept) > WHOLE_TOKENS else slice(None)] = is_kept.any()
    return is_kept
