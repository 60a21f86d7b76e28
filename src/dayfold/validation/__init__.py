"""Checking a project from its files alone.

`loading` reads every file in spite of mistakes, `syntax` parses SQL, and `nodes` checks references and columns.
"""
