class Loan:
    format: str
    length: int
    offset: int
    validity: int
    values: int

def borrow(column: object) -> tuple[str, list[Loan]]: ...
