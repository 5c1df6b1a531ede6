"""The solver plan: which solver runs, how it stops, and what may help it. Nothing else looks at a solver's name."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sparklr.errors import InputError
from sparklr.glm.dataset import Dataset
from sparklr.solvers.gd import gradient_descent
from sparklr.solvers.lbfgs import lbfgs
from sparklr.solvers.newton import newton, quasi_newton
from sparklr.solvers.run import Controls, Solver
from sparklr.solvers.sgd import stochastic

# Up to this many coefficients, Hessians are cheap enough to steer `auto` and to check any fit.
NARROW = 2_000
NEWTON_LIMIT = 5_000
# Below this many operations for a Hessian of all the rows, nothing is gained by avoiding one.
_CHEAP_HESSIAN = 2e8
_MANY_ROWS = 100_000
# Where passes are costly, a slow L-BFGS fit stops at this tolerance. MLlib stops further off on such fits.
_SLOW_TOL = 1e-8


@dataclass(frozen=True)
class SolverOptions:
    """What the user asked of the solver. The fields are the settings of the same names."""

    solver: str = "auto"
    max_iter: int | None = None
    tol: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    epochs: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class SolverPlan:
    name: str
    solver: Solver
    controls: Controls
    size: int  # the coefficients of one loss
    narrow: bool  # an exact Hessian is affordable, so the solver's answer can be checked
    uses_hessian: bool
    uses_pilot: bool  # a fit to a sample gives the start and the first Hessian
    preconditioned: bool  # the solver takes a coarse space
    stochastic: bool
    may_give_up_early: bool  # if it is slow to settle, a ridge is the likelier cure than more iterations
    may_be_finished: bool  # if it runs out of iterations, the exact check may carry on
    user_tol: float | None
    exact_tol: float  # the error is far below a standard error, however many rows there are
    newton_tol: float


def plan_solver(options: SolverOptions, dataset: Dataset, size: int, standardize: bool) -> SolverPlan:
    n_rows, auto, asked_newton = dataset.n_rows, options.solver == "auto", options.solver == "newton"
    if asked_newton and size > NEWTON_LIMIT:
        raise InputError(
            f"`newton` would need a {size:,} x {size:,} Hessian, which is {8 * size**2 / 1e9:,.1f} GB in every "
            f"task; its limit is {NEWTON_LIMIT:,} coefficients. Use `solver='lbfgs'`, or auto."
        )
    narrow = size <= NARROW or asked_newton
    name = ("newton" if narrow else "lbfgs") if auto else options.solver
    uses_pilot = auto and narrow and not (dataset.on_driver and n_rows * size**2 < _CHEAP_HESSIAN)
    exact_tol = min(1e-12, 1e-4 / n_rows)
    # Newton takes one more step after it stops, for free. On large data that is worth a whole pass.
    newton_tol = min(1e-10, 1e-4 / n_rows) if n_rows >= _MANY_ROWS and not dataset.on_driver else exact_tol
    costly_passes = name == "lbfgs" and not (narrow or dataset.on_driver)
    slow_tol = _SLOW_TOL if costly_passes and options.tol is None else 0.0
    solvers: dict[str, tuple[Solver, int, float]] = {
        "newton": (quasi_newton if uses_pilot else newton, 100, newton_tol),
        "lbfgs": (lbfgs, 1000, 1e-11 if costly_passes else exact_tol),
        "gd": (gradient_descent, 5000, exact_tol),
        "sgd": (partial(stochastic, n_rows=n_rows), options.epochs or 20, exact_tol),
    }
    solver, max_iter, tol = solvers[name]
    # Each step of sgd touches every coefficient, so a wide model needs larger batches to pay for that.
    batch_size = options.batch_size or max(int(np.clip(n_rows // 200, 1, 1024)), size // 100)
    # With a step of the user's own on raw features, gd and sgd make the updates that textbooks give.
    textbook = options.learning_rate is not None and not standardize and (name == "gd" or options.batch_size == 1)
    max_iter, tol = (
        max_iter if options.max_iter is None else options.max_iter,
        tol if options.tol is None else options.tol,
    )
    return SolverPlan(
        name,
        solver,
        Controls(max_iter, tol, options.learning_rate, batch_size, options.seed, textbook, slow_tol=slow_tol),
        size,
        narrow,
        uses_hessian=name == "newton",
        uses_pilot=uses_pilot,
        preconditioned=name == "lbfgs",
        stochastic=name == "sgd",
        may_give_up_early=name == "lbfgs" and options.max_iter is None,
        may_be_finished=options.max_iter is None,
        user_tol=options.tol,
        exact_tol=exact_tol,
        newton_tol=newton_tol,
    )
