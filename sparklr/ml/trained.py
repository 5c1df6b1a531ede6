"""The name that ml/scoring.py imports."""

from sparklr.ml.coefficients import MLlibFit as Trained

__all__ = ["Trained"]
