"""The terms of a polynomial, and the change of basis that keeps them accurate.

A *term* is a column of the design other than the constant: a feature, or with ``degree`` above 1 a
product of features. A vector of parameters has *slots*: the constant first, then one for each term.

The powers of a feature far from zero, such as a year, are nearly dependent. So solvers work in the
*local basis*: the same products, but of x - origin, for an origin near the data. ``Terms.shift``
converts local parameters to the caller's *raw* ones. It is a Taylor shift by repeated synthetic
division, that is, Horner's scheme.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np

from .caching import cached_property
from .typing import Floats, RowIndex


def count_terms(n_features: int, degree: int) -> int:
    """The number of terms besides the constant, without building them."""
    return n_features if degree == 1 else math.comb(n_features + degree, degree) - 1


class Terms:
    """All products of the features up to a degree, ordered as by PolynomialFeatures."""

    def __init__(self, n_features: int, degree: int) -> None:
        self.n_features = n_features
        self.degree = degree
        self.count = count_terms(n_features, degree)

    @cached_property
    def factors(self) -> list[tuple[int, ...]]:
        """The features that each term multiplies, ascending."""
        features = range(self.n_features)
        return [
            term
            for degree in range(1, self.degree + 1 if features else 1)
            for term in combinations_with_replacement(features, degree)
        ]

    @cached_property
    def table(self) -> RowIndex:
        """``factors`` as an array (terms, degree), padded with -1."""
        padded = [(-1,) * (self.degree - len(term)) + term for term in self.factors]
        return np.array(padded, dtype=np.int32).reshape(-1, self.degree)

    @cached_property
    def _slots(self) -> dict[tuple[int, ...], int]:
        """The slot of each term, keyed by its factors. The constant has none, and slot 0."""
        return {term: slot for slot, term in enumerate([(), *self.factors])}

    @cached_property
    def products(self) -> RowIndex:
        """A row (earlier term, feature) for each term past the features: their product."""
        higher = self.factors[self.n_features :]
        pairs = [(self._slots[term[:-1]] - 1, term[-1]) for term in higher]
        return np.array(pairs, dtype=np.int32).reshape(-1, 2)

    @cached_property
    def shifts(self) -> RowIndex:
        """Rows (lower, higher, feature) of a Taylor shift by synthetic division.

        Running ``slots[lower] -= origin[feature] * slots[higher]`` over them in order turns
        parameters in the local basis into parameters in the caller's.
        """
        steps = []
        for term, slot in self._slots.items():
            for feature, power in Counter(term).items():
                at = term.index(feature)
                lower = self._slots[term[:at] + term[at + 1 :]]
                steps += [(feature, sweep, -power, lower, slot) for sweep in range(power)]
        ordered = [(lower, slot, feature) for feature, _, _, lower, slot in sorted(steps)]
        return np.array(ordered, dtype=np.int32).reshape(-1, 3)

    def names(self, features: Sequence[str]) -> list[str]:
        """Names such as ``size^2 age``."""
        return [
            " ".join(
                features[feature] + (f"^{power}" if power > 1 else "")
                for feature, power in Counter(term).items()
            )
            for term in self.factors
        ]

    def parameter_names(self, features: Sequence[str] | None, intercept: bool) -> tuple[str, ...]:
        """Distinct names for the intercept, if there is one, and the terms."""
        features = features or [f"x{i}" for i in range(self.n_features)]
        terms = self.names(features) if self.degree > 1 else list(features)
        if not intercept:
            return tuple(distinct_names(terms))
        *terms, constant = distinct_names([*terms, "intercept"])  # the caller's names stay
        return (constant, *terms)

    def expand(self, features: Floats) -> Floats:
        """Compute the terms (..., terms) from the features (..., features)."""
        if self.degree == 1:
            return features
        terms = np.empty((self.count, *features.shape[:-1]))
        terms[: self.n_features] = np.moveaxis(features, -1, 0)
        for term, (earlier, feature) in enumerate(self.products, self.n_features):
            terms[term] = terms[earlier] * terms[feature]
        return np.moveaxis(terms, 0, -1)

    def shift(self, slots: Floats, origin: Floats) -> Floats:
        """Turn local parameters (..., 1 + terms) about origin (..., features) into raw ones."""
        slots = slots.copy()
        if self.degree == 1:
            slots[..., 0] -= (slots[..., 1:] * origin).sum(axis=-1)
            return slots
        for lower, higher, feature in self.shifts:
            slots[..., lower] -= origin[..., feature] * slots[..., higher]
        return slots

    def local_contrast(self, weights: Floats, origin: Floats) -> Floats:
        """Rewrite a weighted sum of raw parameters as one of local parameters.

        This is the transpose of ``shift``.
        """
        shape = np.broadcast_shapes(weights.shape[:-1], origin.shape[:-1])
        local = np.broadcast_to(weights, (*shape, self.count + 1)).copy()
        if self.degree == 1:
            local[..., 1:] -= local[..., :1] * origin
            return local
        for lower, higher, feature in self.shifts[::-1]:
            local[..., higher] -= origin[..., feature] * local[..., lower]
        return local


@lru_cache(maxsize=32)
def terms_of(n_features: int, degree: int) -> Terms:
    """The shared ``Terms`` of this size, whose tables are then built only once."""
    return Terms(n_features, degree)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Append underscores to each repeat of a name, until no other name is the same."""
    names = list(names)
    taken, seen = set(names), set()
    if len(taken) == len(names):
        return names
    for at, name in enumerate(names):
        if name in seen:
            while name in taken:
                name += "_"
            taken.add(name)
            names[at] = name
        seen.add(name)
    return names
