"""The families, by name."""

from sparklr.families.base import Family
from sparklr.families.binary import Binary
from sparklr.families.one_vs_rest import OneVsRest
from sparklr.families.softmax import Multinomial

FAMILIES: dict[str, Family] = {family.name: family for family in (Binary(), Multinomial(), OneVsRest())}


def choose_family(multiclass: str, n_classes: int) -> Family:
    if multiclass == "multinomial":
        return FAMILIES["softmax"]
    return FAMILIES["binary" if n_classes == 2 else multiclass]
