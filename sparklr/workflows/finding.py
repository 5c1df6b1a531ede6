"""The names that workflows/models.py imports."""

from sparklr.workflows.lookup import find_model
from sparklr.workflows.lookup import version_file as in_store

__all__ = ["find_model", "in_store"]
