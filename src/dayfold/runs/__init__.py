"""Building a project's nodes day by day, and telling how they stand.

Each kind of node is a `Task`. Its `plan` compares the days wanted with the ledger, and both `runner` and `status`
go by that.
"""
