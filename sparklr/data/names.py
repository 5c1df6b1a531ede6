"""Matching a column's name to a table's spelling of it."""

from collections.abc import Sequence

from sparklr.errors import InputError, listing, suggestion

INTERCEPT = "(intercept)"  # among the names of coefficients


class Names:
    """An exact match wins; failing that, case does not matter."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._positions: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._positions.setdefault(name.casefold(), []).append(index)

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self._positions

    def position(self, name: str, role: str = "column") -> int:
        alike = self._positions.get(name.casefold(), [])
        found = [index for index in alike if self._names[index] == name] or alike
        if len(found) > 1:
            raise InputError(f"The data has {len(found)} columns named {name!r}. Rename or drop all but one.")
        if not found:
            raise InputError(
                f"The {role} {name!r} is not in the data.{suggestion(name, self._names)} "
                f"Its columns are {listing(self._names, 20)}."
            )
        return found[0]
