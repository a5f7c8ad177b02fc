"""Fitting and predicting on the plain arrays of a whole cube, or of one of Dask's blocks.

Every array arrives with the axes (*batch, *rows, *targets) that ``DimRoles.arrange`` gave it, and
with length 1 along those that it lacks. ``Fitting`` and ``Predicting`` broadcast the arrays, merge
the row axes into one, and call the ordinary ``fit`` and ``Fit.predict``. Both hold only options, so
that Dask can send them to its workers.

A Dataset keeps no ``Fit``, so predicting rebuilds one from two variables: ``params``, and
``centred``. The latter is the same fit in its *local basis*, about an origin near the data, which
keeps its digits far from zero. Along its last axis lie the origin of each feature, the origin of y,
and then the local constant and coefficients.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core import empty_series
from ..._core.penalties import each
from ..._core.terms import Terms, terms_of
from ..._core.typing import AnyArray, Floats
from ..._data.arguments import NamedFeatures
from ..._data.labels import NO_LABELS
from ..._estimates import Estimates
from ..._result.axes import ProblemAxes
from ..._result.fit import Fit
from ..._spec import Spec
from ..fit import fit
from .arguments import DimRoles
from .effects import effect_figures

PENALTIES = ("ridge", "lasso")
# The variables of a result, with the dimensions that follow those of the problems.
OWN_DIMS = {
    **dict.fromkeys(["params", "stderr", "tvalue", "pvalue"], ("term",)),
    **dict.fromkeys(["r2", "sigma", "n_obs", "rank", "status"], ()),
    "centred": ("part",),
    "cov": ("term", "term2"),
}
# Figures that become variables only under the options that define them.
_IF_DEFINED = ("lags", "rho", "n_clusters", "loo_error", "cv_error", "r2_within")

# An unedited parameter agrees with the local basis to this share of the terms that cancel in it.
# That is well above the error of a fit.
_SAME = 1e-9

Figures = dict[str, AnyArray]


def _split(roles: DimRoles, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int, tuple[int, ...]]:
    """The shape of the batch, the number of rows and the shape of the targets."""
    first, stop = len(roles.batch), len(roles.batch) + len(roles.rows)
    return shape[:first], math.prod(shape[first:stop]), shape[stop:]


def _like_y(roles: DimRoles, array: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    """Broadcast an array to the cube's ``shape``, and merge the row axes into one."""
    batch, n_rows, targets = _split(roles, shape)
    return np.broadcast_to(array, shape).reshape(*batch, n_rows, *targets)


def _like_rows(roles: DimRoles, array: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    """As ``_like_y``, to the shape (*batch, rows), for an array that all targets share."""
    n_axes = len(shape) - len(roles.targets)
    return _like_y(roles, array.reshape(array.shape[:n_axes]), shape[:n_axes])


def _like_entries(roles: DimRoles, array: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    """Broadcast an array that all rows share to (*batch, *targets), and then its own last axes."""
    batch, _, targets = _split(roles, shape)
    one_row = array.squeeze(tuple(range(len(batch), len(batch) + len(roles.rows))))
    return np.broadcast_to(one_row, batch + targets + array.shape[len(shape) :])


@dataclass(frozen=True)
class Fitting:
    """A call of ``fit``. Its methods take y, the features, and one array for each of ``slots``."""

    roles: DimRoles
    features: tuple[str, ...]
    slots: tuple[str, ...]  # the option that each further array belongs to
    options: dict[str, Any]

    def arguments(self, y: AnyArray, *arrays: AnyArray) -> dict[str, Any]:
        """The array arguments of ``fastlinreg.fit``, by name and in the shapes that it takes."""
        roles, n = self.roles, len(self.features)
        shape = np.broadcast_shapes(y.shape, *(array.shape for array in arrays))
        X = NamedFeatures(self.features, [_like_rows(roles, one, shape) for one in arrays[:n]])
        found: dict[str, Any] = {"X": X, "y": _like_y(roles, y, shape)}
        for option, array in zip(self.slots, arrays[n:], strict=True):
            batch, _, targets = _split(roles, array.shape)
            if option in PENALTIES:
                found[option] = each(_like_entries(roles, array, shape))
            elif option == "weights":
                like = _like_rows if set(targets) <= {1} else _like_y
                found[option] = like(roles, array, shape)
            else:
                keys = _like_rows(roles, array, batch + shape[len(batch) :])
                keys = keys.ravel() if set(batch) <= {1} else keys
                several = self.slots.count(option) > 1
                found[option] = (*found.get(option, ()), keys) if several else keys
        return found

    def fit(self, *arrays: AnyArray) -> Fit:
        """Fit the arrays. Series without data, such as land in a map of the sea, do not warn."""
        with empty_series.expected():
            return fit(**self.arguments(*arrays), **self.options)

    def figures(self, result: Fit) -> Figures:
        """The variables of the Dataset. The candidates of a path follow the problems' axes."""
        spec = result._spec
        names = [name for name in OWN_DIMS if name not in ("centred", "cov")]
        names += [name for name in PENALTIES if getattr(spec, name)]
        names += [name for name in _IF_DEFINED if getattr(result, name, None) is not None]
        names += ["df_test"] if spec.has_dependent_rows else []
        names += ["n_iter"] if spec.loss != "squared" else []
        names += ["cov"] if self.options.get("full_cov") else []
        found = {name: np.array(getattr(result, name)) for name in names}  # which may be written to
        found["status"] = found["status"].astype(np.int8)
        own = result._estimates.with_origins(len(self.features))
        centred = np.column_stack(_local_basis(own))
        found["centred"] = centred.reshape(*result.shape, centred.shape[1])
        found |= effect_figures(result)
        if spec.path:
            return {name: np.moveaxis(one, 0, len(result.shape) - 1) for name, one in found.items()}
        return found


@dataclass(frozen=True)
class Predicting:
    """A call of ``predict`` or ``residuals``."""

    roles: DimRoles
    features: tuple[str, ...]
    spec: Spec
    has_effects: bool  # they are added later, and are measured from the local basis

    def __call__(self, params: Floats, centred: Floats, *arrays: AnyArray) -> Floats:
        """Return predictions at the features in ``arrays``, or residuals if y follows them."""
        roles, n = self.roles, len(self.features)
        shape = np.broadcast_shapes(params.shape[:-1], *(array.shape for array in arrays))
        X = NamedFeatures(self.features, [_like_rows(roles, one, shape) for one in arrays[:n]])
        model = self._model(*(_like_entries(roles, one, shape) for one in (params, centred)))
        if len(arrays) == n:
            return model.predict(X).reshape(shape)
        return model.residuals(X, _like_y(roles, arrays[n], shape)).reshape(shape)

    def _model(self, params: Floats, centred: Floats) -> Fit:
        """Rebuild as much of a ``Fit`` as predicting needs."""
        n, n_batch, shape = len(self.features), len(self.roles.batch), params.shape[:-1]
        terms = terms_of(n, self.spec.degree)
        own = Estimates.allocate(math.prod(shape), terms, self.spec)
        own.params[:] = params.reshape(own.params.shape)
        own.origin = own.target_origin = own.local = None
        centred = centred.reshape(len(own.params), centred.shape[-1])
        if self.has_effects:  # absorbing rules out powers, so the local slopes are the parameters
            centred, kept = np.c_[centred[:, :-n], own.params], np.arange(len(centred))
        else:
            kept = _still_centred(own.params, centred, terms)
        if len(kept):
            own = own.with_origins(n)
            for array, part in zip(_local_basis(own), _parts(centred[kept], n), strict=True):
                array[kept] = part
        axes = ProblemAxes((), shape[:n_batch], shape[n_batch:], "stack")
        return Fit(own, axes, self.spec, terms, NO_LABELS)


def _local_basis(own: Estimates) -> tuple[Floats, Floats, Floats]:
    """Views of the parts of ``centred``: the features' origin, y's origin, and the local fit."""
    assert own.origin is not None
    assert own.target_origin is not None
    assert own.local is not None
    return own.origin, own.target_origin[:, None], own.local


def _parts(centred: Floats, n_features: int) -> list[Floats]:
    """Split ``centred`` into the three parts of ``_local_basis``."""
    return np.split(centred, [n_features, n_features + 1], axis=1)


def _still_centred(params: Floats, centred: Floats, terms: Terms) -> AnyArray:
    """The entries that have a local basis, and whose ``params`` still agree with it.

    A user may edit ``params`` in the Dataset, for instance to leave out a term. Such an entry must
    predict from ``params``, and not from ``centred``.
    """
    n, k = terms.n_features, params.shape[1]
    entries = np.flatnonzero((np.abs(centred[:, : n + 1]) > 0).any(axis=1))
    origin, level, local = _parts(centred[entries], n)
    with np.errstate(all="ignore"):
        raw, size = terms.shift(local, origin), terms.shift(np.abs(local), -np.abs(origin))
        raw[:, :1] += level
        size[:, :1] += np.abs(level)
        agree = np.abs(raw[:, -k:] - params[entries]) <= _SAME * size[:, -k:]
    return entries[agree.all(axis=1)]
