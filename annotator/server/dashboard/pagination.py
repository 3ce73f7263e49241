"""Dividing a long list into pages."""

import math
from dataclasses import dataclass

PAGE_SIZE = 48


@dataclass(frozen=True)
class Page:
    """One page, of at most `size` items, of a list of `item_count`. `number` starts at 1."""

    number: int
    page_count: int
    item_count: int
    size: int

    @classmethod
    def select(cls, requested_number: int, item_count: int) -> Page:
        """Return the existing page that is nearest to `requested_number`."""
        page_count = max(1, math.ceil(item_count / PAGE_SIZE))
        return cls(min(max(1, requested_number), page_count), page_count, item_count, PAGE_SIZE)

    @property
    def offset(self) -> int:
        """The index of the page's first item."""
        return (self.number - 1) * self.size
