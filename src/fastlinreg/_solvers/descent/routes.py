"""The entry points that the router calls for a descent."""

from ..._estimates import Estimates
from ..._layouts.layout import Layout, Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from . import batch, least_squares


def on_summaries(spec: Spec, layout: Layout, problems: Problems, out: Estimates) -> Problems:
    return (batch if spec.steps else least_squares).on_summaries(spec, layout, problems, out)


def on_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    if spec.steps:
        return batch.on_rows(spec, layout, problems, out, reuse=True)
    return least_squares.on_rows(spec, layout, problems, out)
