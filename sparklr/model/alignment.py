"""Carrying one model's coefficients over to other terms and classes, by name."""

import numpy as np
import pyarrow.compute as pc

from sparklr.data.classes import Classes
from sparklr.model.scorer import Scorer
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Indicators, Interpolate


def aligned(old: Scorer, encoder: Encoder, classes: Classes, one_output: bool) -> np.ndarray | None:
    """Return coefficients that score as much like ``old`` as they can, or None if it shares under two classes."""
    shared = [
        (new, old.classes.texts.index(text)) for new, text in enumerate(classes.texts) if text in old.classes.texts
    ]
    if len(shared) < 2:
        return None
    by_class = np.concatenate([0 * old.coef, old.coef]) if old.family.one_output else old.coef
    by_term = _by_term(by_class, old.encoder, encoder)
    new_rows, old_rows = map(list, zip(*shared, strict=True))
    coef = np.tile(by_term[old_rows].mean(axis=0), (len(classes), 1))
    coef[new_rows] = by_term[old_rows]
    return coef[1:] - coef[:1] if one_output else coef


def _by_term(coef: np.ndarray, old: Encoder, new: Encoder) -> np.ndarray:
    carried = np.zeros((len(coef), new.width))
    unseen = {group.name: column for group, column in old.unseen_columns.items()}
    for span, group in new.placed(Indicators):
        if group.name in unseen:
            carried[:, span] = coef[:, [unseen[group.name]]]
    (old_names, old_columns), (new_names, new_columns) = old.column_names(), new.column_names()
    matches = pc.index_in(new_names, old_names)
    known = matches.is_valid().to_numpy(zero_copy_only=False)
    carried[:, new_columns[known]] = coef[:, old_columns[matches.drop_null().to_numpy()]]
    curves = {group.name: (span, group.knots) for span, group in old.placed(Interpolate)}
    for span, curve in new.placed(Interpolate):
        if curve.name in curves:
            old_span, knots = curves[curve.name]
            carried[:, span] = [np.interp(curve.knots, knots, heights) for heights in coef[:, old_span]]
    carried[:, new.n_fitted :] = 0
    return carried
