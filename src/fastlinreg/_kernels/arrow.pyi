"""The types of arrow.pyx, which lends the memory of Polars and Arrow columns."""

from typing import Any

class Loan:
    format: str
    length: int
    offset: int
    def buffer(self, index: int, n_bytes: int) -> Any: ...

def borrow(column: object) -> tuple[str, list[Loan]]: ...
