"""Plain records that every stage shares. They import nothing else of the package."""
