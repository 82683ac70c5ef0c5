from tests.console import clinic

__all__ = ["clinic"]
