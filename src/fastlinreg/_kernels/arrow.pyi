from typing import Any

class Loan:
    format: str
    length: int
    offset: int
    def buffer(self, index: int, n_bytes: int) -> Any: ...

def borrow(column: object) -> tuple[str, list[Loan]]: ...
