"""The basis that a regression is solved in: powers of centred and scaled columns.

The plain powers 1, x, x², ... are nearly collinear where x is far from zero, and a fit in them would lose
most of its digits. So the fit finds *weights* of better terms, which are then converted to *coefficients* of
the plain powers in exact arithmetic.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mpimr.apps._rows import Array, Extent


class RegressionBasis(NamedTuple):
    """The terms of a regression, and the scaling of its target.

    With z = (x − centre) / scale, each column x gives the terms z, z², ..., beside one term of ones. Without
    an intercept, it gives (x / magnitude) times 1, z, ..., which still vanish at x = 0. The target comes last
    in ``centres``, ``scales`` and ``magnitudes``.
    """

    degree: int
    intercept: bool
    centres: Array
    scales: Array  # powers of two, so that dividing by them is exact
    magnitudes: Array  # the scales for values that are not centred

    @classmethod
    def of(cls, extent: Extent, degree: int, intercept: bool) -> "RegressionBasis":
        low, high, mean = extent.low, extent.high, extent.mean
        scales = _power_of_two(np.maximum(high / 2 - mean / 2, mean / 2 - low / 2)) * 2
        # A short mantissa keeps whole numbers exact when they are centred.
        grid = scales / 256
        centres = np.where(
            (low < high) & (np.abs(mean) < 2.0**40 * scales), np.rint(mean / grid) * grid, mean
        )
        return cls(degree, intercept, centres, scales, _power_of_two(np.maximum(-low, high)))

    @property
    def terms(self) -> int:
        return int(self.intercept) + self.degree * (len(self.centres) - 1)

    def design(self, x: Array, y: Array) -> Array:
        """Return the design matrix, with a column for each term, and the scaled target as a last column."""
        columns = np.empty((self.terms + 1, len(x))).T
        z = (x - self.centres[:-1]) / self.scales[:-1]
        powers = columns[:, int(self.intercept) : -1]
        power = z if self.intercept else x / self.magnitudes[:-1]
        for exponent in range(self.degree):
            power = power * z if exponent else power
            powers[:, exponent :: self.degree] = power
        if self.intercept:
            columns[:, 0] = 1
        origin, unit = self.target_scaling
        columns[:, -1] = (y - origin) / unit
        return columns

    @property
    def target_scaling(self) -> tuple[float, float]:
        """The origin and the unit of the target's column."""
        return (self.centres[-1], self.scales[-1]) if self.intercept else (0.0, self.magnitudes[-1])

    def rounding_errors(self) -> Array:
        """Return how far the input's rounding may have moved each term, in units of its machine epsilon."""
        first = int(self.intercept)
        exponents = np.arange(first, first + self.degree)  # of z
        errors = (self.magnitudes / self.scales)[:-1, None] * exponents
        return np.concatenate([np.zeros(first), errors.ravel()])

    def coefficients_of(self, weights: Array, origin: float = 0.0) -> Array:
        """Turn weights of the terms into coefficients of 1, x, x², ..., rounding once.

        ``origin`` is added to the intercept. Raises ``OverflowError`` for one that no float can hold.
        """
        unit = Fraction(self.target_scaling[1])
        exact = [Fraction(weight) * unit for weight in weights.tolist()]
        constant = exact.pop(0) + Fraction(origin) if self.intercept else 0
        coefficients = []
        for column in range(len(self.centres) - 1):
            column_weights = exact[column * self.degree : (column + 1) * self.degree]
            centre, scale = Fraction(self.centres[column]), Fraction(self.scales[column])
            polynomial = _substitute(
                [Fraction(0), *column_weights] if self.intercept else column_weights, centre, scale
            )
            if self.intercept:
                constant += polynomial.pop(0)
            magnitude = 1 if self.intercept else Fraction(self.magnitudes[column])
            coefficients += [coefficient / magnitude for coefficient in polynomial]
        return np.array([constant, *coefficients] if self.intercept else coefficients, np.float64)

    def coefficient_matrix(self) -> Array:
        """Return ``coefficients_of`` as a matrix. Products with it may lose digits."""
        size, first = self.terms, int(self.intercept)
        matrix = np.zeros((size, size))
        matrix[0, 0] = self.target_scaling[1]
        for column in range(len(self.centres) - 1):
            pair = [column, -1]  # this column and the target
            alone = self._replace(
                centres=self.centres[pair], scales=self.scales[pair], magnitudes=self.magnitudes[pair]
            )
            indices = [
                *range(first),
                *range(first + column * self.degree, first + (column + 1) * self.degree),
            ]
            unit_weights = np.eye(len(indices))
            matrix[np.ix_(indices, indices)] = np.column_stack(list(map(alone.coefficients_of, unit_weights)))
        return matrix


def _substitute(in_z: list[Fraction], centre: Fraction, scale: Fraction) -> list[Fraction]:
    """Return the coefficients in x of a polynomial in z = (x − centre) / scale, both from the constant up."""
    return [
        sum(
            (in_z[k] * math.comb(k, j) * (-centre) ** (k - j) / scale**k for k in range(j, len(in_z))),
            Fraction(0),
        )
        for j in range(len(in_z))
    ]


def _power_of_two(sizes: Array) -> Array:
    """Return the first power of two above each size, or 1 for zero."""
    return np.ldexp(1.0, np.frexp(sizes)[1])
