"""Image quality and classification scores.

Images are real `(..., H, W)` and are scored as one volume, as fastMRI does: the default range is the
truth's maximum, errors are pooled over all pixels, and SSIM is the mean over slices.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kweave.errors import KweaveError

SSIM_WINDOW = 7
_BAND_PIXELS = 2**14  # SSIM works on bands of rows that stay in the cache


def psnr(truth: ArrayLike, image: ArrayLike, data_range: float | None = None) -> float:
    """Peak signal-to-noise ratio in dB, `10 log10(range² / MSE)`. Equal images give infinity."""
    truth, image = _slices(truth, image)
    data_range = _range(truth, data_range)
    error = _energy(truth, image) / truth.size
    return 10 * math.log10(data_range**2 / error) if error else math.inf


def nmse(truth: ArrayLike, image: ArrayLike) -> float:
    """Normalised mean squared error, `|image - truth|² / |truth|²`."""
    truth, image = _slices(truth, image)
    energy = _energy(truth, np.zeros(len(truth)))
    if not energy:
        raise KweaveError(_BLANK)
    return _energy(truth, image) / energy


def ssim(truth: ArrayLike, image: ArrayLike, data_range: float | None = None) -> float:
    """Structural similarity with scikit-image's defaults: uniform 7x7 windows and sample covariance."""
    truth, image = _slices(truth, image)
    if min(truth.shape[1:]) < SSIM_WINDOW:
        raise KweaveError(f"SSIM needs at least 7x7 pixels, not {truth.shape[1:]}; score a larger image")
    data_range = _range(truth, data_range)
    n_rows, n_columns = (side - SSIM_WINDOW + 1 for side in truth.shape[1:])
    step = max(_BAND_PIXELS // n_columns, 16)
    bands = [slice(top, top + step + SSIM_WINDOW - 1) for top in range(0, n_rows, step)]
    sums = [
        _ssim_sum(a[band], b[band], data_range) for a, b in zip(truth, image, strict=True) for band in bands
    ]
    return float(sum(sums) / (len(truth) * n_rows * n_columns))


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """Area under the ROC curve: the chance that a positive outscores a negative, with ties counting half."""
    positive, scores = np.asarray(labels, bool), np.asarray(scores)
    if positive.all() or not positive.any():
        raise KweaveError("AUC needs both classes; give it positive and negative cases")
    if np.isnan(scores).any():
        return math.nan
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    wins = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    return float(wins / (2 * len(positives) * len(negatives)))


_BLANK = "the truth is blank, so there is nothing to score against; leave it out"


def _slices(truth: ArrayLike, image: ArrayLike) -> tuple[NDArray, NDArray]:
    truth, image = np.asarray(truth), np.asarray(image)
    if truth.shape != image.shape or truth.ndim < 2 or not truth.size:
        raise KweaveError(
            f"cannot score shape {image.shape} against {truth.shape}; pass two (..., H, W) alike"
        )
    if np.iscomplexobj(truth) or np.iscomplexobj(image):
        raise KweaveError("cannot score complex images; pass their magnitudes")
    return truth.reshape(-1, *truth.shape[-2:]), image.reshape(-1, *truth.shape[-2:])


def _range(truth: NDArray, data_range: float | None) -> float:
    data_range = float(truth.max() if data_range is None else data_range)
    if data_range <= 0:
        raise KweaveError(_BLANK)
    return data_range


def _energy(first: NDArray, second: NDArray) -> float:
    """`|first - second|²`, a slice at a time so that double precision costs no memory."""
    differences = (np.subtract(a, b, dtype=np.float64).ravel() for a, b in zip(first, second, strict=True))
    return float(sum(difference @ difference for difference in differences))


def _ssim_sum(truth: NDArray, image: NDArray, data_range: float) -> float:
    # In terms of the sum and the difference of the two images, four window sums do the work of five.
    n, width, margin = SSIM_WINDOW**2, truth.shape[1], SSIM_WINDOW - 1
    dtype = np.float32 if truth.dtype == image.dtype == np.float32 else np.float64
    # Flat arrays keep every pass contiguous. The windows that run over the end of a row are dropped below.
    moments = np.zeros((4, truth.size + margin), dtype)
    np.add(truth.ravel(), image.ravel(), out=moments[0, :-margin], dtype=dtype)
    np.subtract(truth.ravel(), image.ravel(), out=moments[1, :-margin], dtype=dtype)
    moments[:2] /= data_range
    np.square(moments[:2], out=moments[2:])
    sums = _sums_of_seven(_sums_of_seven(moments, width), 1)
    means = sums[:2] ** 2  # n² mean²
    variances = n * sums[2:] - means  # n (n - 1) variance
    luminance = 0.5 - means[1] / (means[0] + means[1] + 2 * (0.01 * n) ** 2)
    structure = 0.5 - variances[1] / (variances[0] + variances[1] + 2 * 0.03**2 * n * (n - 1))
    return 4 * (luminance * structure).reshape(-1, width)[:, :-margin].sum(dtype=np.float64)


def _sums_of_seven(values: NDArray, stride: int) -> NDArray:
    """Running sums of seven elements that lie `stride` apart in each row, as three pairs and one more."""
    pairs = values[:, :-stride] + values[:, stride:]
    sums = pairs[:, : -5 * stride] + pairs[:, 2 * stride : -3 * stride]
    sums += pairs[:, 4 * stride : -stride]
    sums += values[:, 6 * stride :]
    return sums
