"""Rounds a layer's weights together, so that its result moves least.

AdaRound descends to that minimum. Here each weight in turn makes up for the errors of those before
it, as in GPTQ (Frantar et al., 2022), in the form that needs no inverse (Chee et al., 2023).
"""

import numpy as np

_BLOCK = 128
_LEAST_DAMPING = 0.01


def round_together(steps: np.ndarray, gram: np.ndarray, rows: int) -> np.ndarray:
    """Whole numbers near `steps` (groups, outputs, terms), for `rows` rows with that Gram."""
    terms = steps.shape[-1]
    diagonal = np.einsum("gii->gi", gram)
    # Few rows show correlations that other data lacks.
    damping = _LEAST_DAMPING + min(1, 0.1 * terms / rows)
    floor = _LEAST_DAMPING * diagonal.mean(1, keepdims=True) + np.finfo(np.float32).tiny
    damped = gram.astype(np.float64)
    np.einsum("gii->gi", damped)[...] += damping * diagonal + floor
    factor = np.linalg.cholesky(damped[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = (
        (factor / np.einsum("gii->gi", factor)[:, None])
        .swapaxes(1, 2)
        .astype(np.float32, order="C")
    )
    wanted = np.ascontiguousarray(steps.swapaxes(1, 2), np.float32)
    errors, rounded = np.zeros_like(wanted), np.empty_like(wanted)
    for start in range(0, terms, _BLOCK):
        block = slice(start, min(start + _BLOCK, terms))
        targets = wanted[:, block] + feedback[:, block, :start] @ errors[:, :start]
        for at in range(start, block.stop):
            owed = (feedback[:, at, None, start:at] @ errors[:, start:at])[:, 0]
            rounded[:, at] = np.rint(targets[:, at - start] + owed).clip(-128, 127)
            errors[:, at] = wanted[:, at] - rounded[:, at]
    return rounded.swapaxes(1, 2)
