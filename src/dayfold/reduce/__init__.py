"""Reducing the rows of many dumps to the distinct ones, each with a mask of the dumps that have it."""
