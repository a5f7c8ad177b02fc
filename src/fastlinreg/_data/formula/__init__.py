"""Formulas. formulaic parses them, and decides their columns, names and contrasts.

Its decisions are kept as plain data, which encodes any later frame without it being asked again.
So plain columns are never copied, and a file needs neither pickle nor a parser.
"""
