"""The whole fit, from packed rows to a model. It needs only NumPy, SciPy and PyArrow."""
