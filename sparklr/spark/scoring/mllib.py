from typing import Any

from sparklr.spark import compat

jvm_model: Any = compat.jvm_model
