"""Finding the feature that ``Model.plot`` is asked for, and choosing how to draw it."""

from matplotlib.figure import Figure

from sparklr.errors import InputError, listing, suggestion
from sparklr.model.fitted import FittedModel
from sparklr.model.outlining import Outliner, outlined
from sparklr.report import effects
from sparklr.report.features import Features


def plot(fitted: FittedModel, name: str, most: int | None) -> Figure:
    index, features = _position(fitted, name), Features(outlined(fitted), most)
    view = features.view(index)
    if view.term.curves:
        return effects.curve_figure(view, view.term.variable, view.term.curves, features.by_class)
    if not view.separated and (line := Outliner(fitted).line(fitted.scorer.encoder.terms[index])):
        return effects.curve_figure(view, *line, features.by_class)
    if not view.rows:
        raise InputError(f"The feature {view.name!r} had one level in training, so it has no effect to draw.")
    return effects.rows_figure(view, features.by_class)


def _position(fitted: FittedModel, name: str) -> int:
    """A feature goes by its own name, or by that of its only column."""
    terms = fitted.scorer.encoder.terms
    names = [term.name for term in terms]
    if name in names:
        return names.index(name)
    found = [index for index, term in enumerate(terms) if term.columns == [name]]
    if len(found) > 1:
        raise InputError(f"Several features are made of {name!r}. Choose one: {listing(names[at] for at in found)}.")
    if not found:
        hint = suggestion(str(name), names)
        raise InputError(f"The model has no feature {name!r}.{hint} Its features are {listing(names, 20)}.")
    return found[0]
