"""Learning every penalty of a model, and handing them to the solver as blocks."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sparklr.data.aggregator import InMemory
from sparklr.errors import InputError
from sparklr.glm.engine import Checkpointer, Engine
from sparklr.glm.formulation import Formulation
from sparklr.glm.learned.kernel import Passes, Request, learning_sums
from sparklr.glm.learned.layout import COSTLY_HESSIAN, Layout
from sparklr.glm.learned.learner import Learner
from sparklr.glm.learned.terms import LearnedTerm, learned_terms
from sparklr.model.result import LearnedPenalty
from sparklr.objective.blocks import PenaltyBlock
from sparklr.solvers.run import SolverRun

progress = logging.getLogger("sparklr.progress")


@dataclass(frozen=True)
class LearnedPenalties:
    """One learner for each loss, so one-vs-rest has penalties for each class."""

    engine: Engine
    layout: Layout
    learners: list[Learner]
    sample: InMemory | None

    def added_to(self, formulation: Formulation) -> Formulation:
        blocks = (
            self._block(learner, term, index)
            for index, learner in enumerate(self.learners)
            for term in self.layout.terms
        )
        pinned = formulation.pinned | self.layout.anchors
        return replace(formulation, pinned=pinned, blocks=(*formulation.blocks, *blocks))

    def _block(self, learner: Learner, term: LearnedTerm, loss: int) -> PenaltyBlock:
        shrinkage, observations = learner.shrinkage, self.layout.observations
        if term in shrinkage.roots:
            root = shrinkage.roots[term] / np.sqrt(observations)
            return PenaltyBlock(term.columns, root.T @ root, loss=loss, root=root)
        ridge = sparse.dia_array((shrinkage.ridge[None, term.columns] / observations, [0]), (len(term.columns),) * 2)
        return PenaltyBlock(term.columns, sparse.csr_array(sparse.kron(shrinkage.class_precision, ridge)), loss=loss)

    def coef(self) -> np.ndarray:
        """Return the coefficients that learning reached, in the user's units."""
        coef = np.concatenate([learner.coef for learner in self.learners])
        if self.layout.shift is not None:
            coef[:, 0] -= coef @ self.layout.shift
        return np.vstack([0 * coef[0], coef]) if self.layout.formulation.family.shift_invariant else coef

    def made_monotone(self, coef: np.ndarray) -> np.ndarray:
        """Remove the tiny steps the wrong way that a stiff penalty leaves."""
        first = coef[0].copy() * self.layout.formulation.family.shift_invariant
        contrasts, coef = coef - first, coef.copy()
        for term in self.layout.terms:
            if term.rises is not None:
                steps = np.maximum(contrasts[:, term.columns] @ term.rises.T, 0)
                coef[:, term.columns] = first[term.columns] + term.from_steps(steps)
        return coef

    def lines(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return ``Estimate.lines``. A monotone curve's line is held by its ties, and stays so."""
        curves = [term for term in self.layout.terms if term.shapes is not None and term.rises is None]
        if not curves:
            return []
        contrasts, columns = self.layout.contrasts, np.concatenate([term.columns for term in curves])
        lines = []
        for learner in self.learners:
            pulls = np.zeros((len(curves), contrasts, contrasts, len(columns)))
            for pull, term in zip(pulls, curves, strict=True):
                root = learner.shrinkage.roots[term]
                along = np.linalg.qr(root @ np.kron(np.eye(contrasts), term.line[:, None]))[0]
                pull[..., np.isin(columns, term.columns)] = (along.T @ root).reshape(contrasts, contrasts, -1)
            lines.append((columns, pulls.reshape(len(curves) * contrasts, -1)))
        return lines

    def described(self) -> list[LearnedPenalty]:
        """For one-vs-rest, the variance and the degrees of freedom are means over the classes."""
        described = []
        for term in self.layout.terms:
            variance = float(np.mean([learner.variances.of[term].sum() for learner in self.learners])) / term.unit**2
            freedom = float(np.mean([learner.variances.freedom[term] for learner in self.learners]))
            described.append(LearnedPenalty(term.name, term.kind, 1 / variance, freedom))
        return described

    def run(self, tasks: Sequence[Passes[Any]], after_pass: Callable[[], None] = lambda: None) -> list[Any]:
        """Advance the tasks together, answering all their requests from each pass. Returns their results."""
        results: list[Any] = [None] * len(tasks)
        replies: dict[int, Any] = dict.fromkeys(range(len(tasks)))
        waiting: dict[int, Request] = {}
        while True:
            for index, reply in replies.items():
                try:
                    waiting[index] = tasks[index].send(reply)
                except StopIteration as finished:
                    results[index] = finished.value
            after_pass()
            if not waiting:
                return results
            on_sample = any(request.on_sample for request in waiting.values())
            chosen = [index for index, request in waiting.items() if request.on_sample == on_sample]
            replies = dict(zip(chosen, self._answers([waiting.pop(index) for index in chosen]), strict=True))

    def _answers(self, requests: list[Request]) -> list[Any]:
        engine = self.engine
        data = self.sample if requests[0].on_sample and self.sample else engine.data
        nbytes = sum(request.zeros().nbytes for request in requests)
        totals = data.aggregate(learning_sums, requests, self.layout.shift, nbytes=nbytes)
        if data is engine.data:
            engine.data.passes += 1
            progress.info("Learning the penalties: pass %d, %.1f s", engine.data.passes, engine.seconds)
        return [sums / engine.dataset.observation_weight for sums in totals]

    def contrasts_of(self, coef: np.ndarray) -> list[np.ndarray]:
        """Return each learner's part of ``coef``, as the kernels use it."""
        coef = coef.copy()
        if self.layout.shift is not None:
            coef[:, 0] += coef @ self.layout.shift
        return [coef[1:] - coef[0]] if self.layout.formulation.family.shift_invariant else list(coef[:, None])


def learn_penalties(
    engine: Engine, formulation: Formulation, start: np.ndarray | None, stage: str = "learn"
) -> LearnedPenalties | None:
    """Return None if no term has a penalty to learn."""
    if not (terms := learned_terms(engine.dataset, formulation.pinned, formulation.in_blocks)):
        return None
    categories = engine.dataset.encoder.main_effects.values()
    layout, sample = Layout(formulation, terms, engine.checkpoints is not None), None
    if layout.anchors.any() and not (
        engine.problem.intercept or any(not layout.learned[span].any() for span, _ in categories)
    ):
        raise InputError(
            "A curve needs the intercept, or an unpenalised category, to set its height. Keep the intercept."
        )
    n_rows = max(20_000, 30 * len(layout.dense) * layout.contrasts)
    if layout.hessian_cost > COSTLY_HESSIAN and 2 * n_rows < engine.dataset.n_rows:
        sample = engine.sample or engine.draw(n_rows, rare_columns=True)
    learned = LearnedPenalties(engine, layout, [], sample)
    losses = formulation.family.losses(len(engine.dataset.classes), every_class=False)
    for loss, coef in zip(losses, learned.contrasts_of(_first_coef(layout, start)), strict=True):
        learned.learners.append(Learner(layout, loss, coef, sample is not None))
    tasks = [learner.rounds() for learner in learned.learners]
    if engine.checkpoints is None:
        learned.run(tasks)
        return learned
    # A checkpoint holds solvers' runs, so each learner's state goes in the place of a run's point.
    runs = formulation.runs(engine.exact_controls)
    for run, learner in zip(runs, learned.learners, strict=True):
        run.point = learner.state()
    if engine.restore(stage, runs):
        for run, learner in zip(runs, learned.learners, strict=True):
            learner.resume(run.point, run.iteration)
    learned.run(tasks, partial(_save, engine.checkpoints, stage, runs, learned.learners))
    return learned


def _save(checkpoints: Checkpointer, stage: str, runs: list[SolverRun], learners: list[Learner]) -> None:
    if all(len(learner.saved[0]) for learner in learners):
        for run, learner in zip(runs, learners, strict=True):
            run.point, run.iteration = learner.saved
        checkpoints.save(stage, runs, force=all(learner.settled for learner in learners))


def _first_coef(layout: Layout, start: np.ndarray | None) -> np.ndarray:
    formulation, dataset = layout.formulation, layout.formulation.dataset
    coef = np.zeros((formulation.family.n_outputs(len(dataset.classes)), len(layout.free)))
    if start is not None:
        coef = start.copy()
        for term in layout.terms:
            if term.anchor is not None:
                coef[:, 0] += coef[:, term.anchor]
                coef[:, term.columns] -= coef[:, [term.anchor]]
                coef[:, term.anchor] = 0
        coef[:, 0] += coef[:, 1:] @ (dataset.stats.mean * ~layout.free)[1:]
    else:
        shares = dataset.class_totals / dataset.class_totals.sum()
        for loss in formulation.losses:
            coef[formulation.rows_of(loss), 0] = loss.base_margin(shares) - dataset.mean_offset
    coef *= layout.free
    for block in formulation.blocks:
        if formulation.family.shift_invariant:
            coef[1:, block.columns] = coef[0, block.columns] + block.center
        else:
            coef[slice(None) if block.loss is None else slice(block.loss, block.loss + 1), block.columns] = block.center
    return coef
