from dayfold.runs.graph import impact as reach

__all__ = ["reach"]
