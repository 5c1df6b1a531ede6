"""K classes, each fitted against all the others."""

from sparklr.families.base import Family, Loss
from sparklr.families.binary import Sigmoid


class OneVsRest(Family):
    name, sigmoid_first = "ovr", True

    def losses(self, n_classes: int, every_class: bool) -> list[Loss]:
        return [Sigmoid(index) for index in range(n_classes)]
