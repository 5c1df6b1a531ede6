"""An earlier model as a prior: what it kept of its rows, aged, and laid out on the columns of a later fit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve

from sparklr.errors import InputError
from sparklr.linalg.moments import Moments
from sparklr.model.fitted import FittedModel
from sparklr.model.posterior import Expansion, KeptPenalty, Posterior, spread
from sparklr.model.table import listed_terms
from sparklr.objective.quadratic import cholesky_damped
from sparklr.terms.encoder import Encoder
from sparklr.terms.extension import Extension


class UnusablePrior(InputError):
    """The model cannot be the prior of this job, whatever rows follow it."""


class TooFewNewRows(InputError):
    """The rows that follow the prior's are none, or lack a class."""


@dataclass(frozen=True)
class Earlier:
    """A model that is to stand for earlier rows, and the share of their weight that ageing has left."""

    model: FittedModel
    recency: float = 1.0

    @property
    def posterior(self) -> Posterior:
        assert self.model.posterior is not None
        return self.model.posterior

    @property
    def weight(self) -> float:
        return self.recency * self.posterior.weight


@dataclass(frozen=True)
class Prior:
    """Every array has the columns of the later fit, with zeros for those that are new."""

    model: FittedModel
    places: np.ndarray  # where the model's own columns are
    known: np.ndarray  # flags those
    coef: np.ndarray
    moments: Moments
    posterior: Posterior
    expansion: Expansion

    @classmethod
    def of(cls, earlier: Earlier, extension: Extension) -> "Prior":
        model, old, places, width = earlier.model, earlier.posterior, extension.places, extension.encoder.width
        assert model.means is not None
        known = spread(np.ones(len(places), bool), places, width)
        moved = {name: spread(getattr(old, name), places, width) for name in ("share", "l2", "l1", "ridge")}
        learned = tuple(_with_new_levels(each, places, known, extension.encoder) for each in old.learned)
        posterior = replace(old, weight=earlier.weight, learned=learned, **moved)  # type: ignore[arg-type]
        squares = earlier.weight * spread(old.deviation, places, width) ** 2
        moments = Moments(np.full(width, earlier.weight), spread(model.means, places, width), squares)
        expansion = (old.expansion or _from_covariance(model)).moved(places, width).times(earlier.recency)
        return cls(
            model, places, known, spread(_against_references(model), places, width), moments, posterior, expansion
        )


def _against_references(model: FittedModel) -> np.ndarray:
    """Return the coefficients that the model scores by, with each reference level's moved into the intercept."""
    coef, held = model.scorer.coef.copy(), model.references.columns
    if model.adjustment is None or 0 in held:
        return coef if model.adjustment is None else coef - model.adjustment
    for span, _ in model.scorer.encoder.main_effects.values():
        for column in (column for column in held if span.start <= column < span.stop):
            coef[:, 0] += coef[:, column]
            coef[:, span] -= coef[:, [column]]
    return coef


def _from_covariance(model: FittedModel) -> Expansion:
    """At the maximum of the likelihood, the gradient is 0 and the Hessian is the covariance's inverse."""
    assert model.covariance is not None
    encoder, scale = model.scorer.encoder, model.covariance.diagonal() ** -0.5
    scales, listed = np.outer(scale, scale), listed_terms(encoder, model.references)[1]
    n_contrasts, size = len(scale) // len(listed), encoder.n_fitted
    rows = (np.arange(n_contrasts)[:, None] * size + listed).ravel()
    hessian = np.zeros((1, n_contrasts * size, n_contrasts * size))
    inverse = cho_solve((cholesky_damped(model.covariance * scales), True), np.eye(len(scale)))
    hessian[0][np.ix_(rows, rows)] = (inverse + inverse.T) / 2 * scales
    return Expansion.whole(np.zeros((n_contrasts, encoder.width)), np.arange(size), hessian)


def _with_new_levels(old: KeptPenalty, places: np.ndarray, known: np.ndarray, encoder: Encoder) -> KeptPenalty:
    """A new level of a shrunk category is shrunk as much as the others."""
    columns = places[old.columns]
    if old.strengths is None:
        return replace(old, columns=columns)
    strengths = np.zeros(encoder.width)
    strengths[columns] = old.strengths
    for span, _ in encoder.groups:
        if (own := strengths[span])[known[span]].any():
            own[~known[span]] = np.median(own[own > 0])
    return replace(old, columns=np.flatnonzero(strengths), strengths=strengths[strengths > 0])
