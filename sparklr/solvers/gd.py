"""Batch gradient descent, with a proximal step for L1 and bounds."""

from collections import deque

from sparklr.solvers.run import Request, SolverRun, Steps, Stop, evaluate_start


def gradient_descent(run: SolverRun) -> Steps:
    """Step by ``x ← prox(x - t g)``, where ``t`` is the learning rate or else a Barzilai-Borwein length.

    Those lengths, ``sᵀs / sᵀy`` and ``sᵀy / yᵀy``, converge many times faster than any fixed one, provided that the
    objective may rise for a while. So a step is refused only when it is worse than each of the last ten.
    """
    yield from evaluate_start(run)
    penalty, fixed = run.objective.penalty, run.controls.learning_rate
    # Dividing by the ridge's curvature stops a heavily penalised term from dictating everyone's step.
    preconditioner = 1.0 if fixed else 1 / (run.curvature + penalty.l2)
    run.step = fixed or run.step or 1.0
    recent, longest = deque([run.current.value], maxlen=10), 100.0
    while True:
        current = run.current
        steepest = penalty.steepest(current.point, current.gradient)
        # The longest step so far stands in for the inverse Hessian in the flattest direction.
        if run.close_enough(longest * float(steepest @ (preconditioner * steepest))):
            return Stop.CONVERGED
        if run.exhausted:
            return Stop.MAX_ITER
        point = penalty.prox(current.point - run.step * preconditioner * current.gradient, run.step * preconditioner)
        trial = yield Request(point)
        if fixed:
            if run.blew_up(trial):
                return Stop.DIVERGED
            run.accept(trial)
            continue
        s = point - current.point
        distance = float(s @ (s / preconditioner))
        if not trial.value <= max(recent) * (1 + 1e-14) - 1e-4 * distance / run.step:
            run.step /= 4
            if run.step < 1e-30:
                return Stop.STALLED
            continue
        run.accept(trial)
        recent.append(trial.value)
        y = trial.gradient - current.gradient
        if (s_dot_y := float(s @ y)) > 0:
            long, short = distance / s_dot_y, s_dot_y / float(y @ (preconditioner * y))
            run.step = short if short < long / 2 else long
            longest = max(longest, min(long, 1e4))
