"""The settings of a model's average marginal effects."""

from sparklr.settings.base import Names, setting
from sparklr.settings.reading import DataSettings


class MarginsSettings(DataSettings):
    features: Names | None = setting(None, "The numbers, vectors and categories to give effects for.", shown="all")
    weight: str | None = setting(None, "A column of row weights.", "COL", "the weight of training")
