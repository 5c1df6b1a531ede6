"""Distributed logistic regression on Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparklr.errors import InputError

if TYPE_CHECKING:
    from sparklr.api import Model, fit, load, retrain

__version__ = "0.2.0"
__all__ = ["InputError", "Model", "fit", "load", "retrain"]


def __getattr__(name: str) -> Any:
    # Executors import this package too, and have none of the driver's dependencies.
    if name in __all__:
        return getattr(import_module("sparklr.api"), name)
    raise AttributeError(f"module 'sparklr' has no attribute {name!r}")
