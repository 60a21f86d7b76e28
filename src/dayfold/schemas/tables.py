from dayfold.schemas.log import CHANGES, Logged, SchemaTables

__all__ = ["CHANGES", "Logged", "SchemaTables"]
