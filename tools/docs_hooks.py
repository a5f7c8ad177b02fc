"""Adjust the manual's Markdown for MkDocs, which loads this file through ``hooks`` in mkdocs.yml.

In a table, GitHub needs a backslash before a pipe inside code, as in a formula with absorbed keys.
MkDocs needs none there, and would show it.
"""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """Remove the backslash before each pipe in the code of a table's rows."""

    def unescape_code(row: re.Match[str]) -> str:
        return re.sub(r"(`+).+?\1", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", unescape_code, markdown, flags=re.MULTILINE)
