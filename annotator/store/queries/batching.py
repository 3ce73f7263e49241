"""Splitting long `IN` lists into batches that stay below a database's parameter limit."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

MAX_PARAMETER_COUNT = 500


def batch_parameters[Value](values: Iterable[Value]) -> Iterator[tuple[Value, ...]]:
    """Return `values` in batches. They are all read first, so they may come from an open query."""
    return batched(list(values), MAX_PARAMETER_COUNT, strict=False)


def select_where_in[Value](
    session: Session,
    query: Select[Value],
    column: InstrumentedAttribute[Any],
    values: Iterable[object],
) -> set[Value]:
    """Return the distinct results of `query` for which `column` is one of `values`."""
    return {
        result
        for batch in batch_parameters(values)
        for result in session.scalars(query.where(column.in_(batch)))
    }
