"""Guarded reads of dated tables, and the SQL steps that are written with them."""
