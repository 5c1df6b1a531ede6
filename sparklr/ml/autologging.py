"""Keeping MLflow's autologging at work, which saves only the models whose classes are on its list."""

import sys
from fnmatch import fnmatchcase

_MLLIB_MODEL = "pyspark.ml.classification.LogisticRegressionModel"


def allow_autologging(kind: type) -> None:
    """List ``kind`` wherever MLlib's model is listed. `autolog()` reads the list anew, so each fit does this."""
    # MLflow's only public way in is a file named in the Spark configuration before the session starts.
    allowed = getattr(sys.modules.get("mlflow.pyspark.ml"), "_log_model_allowlist", None)
    if isinstance(allowed, set) and any(fnmatchcase(_MLLIB_MODEL, pattern) for pattern in list(allowed)):
        allowed.add(f"{kind.__module__}.{kind.__name__}")
