"""Batch gradient descent, with a proximal step for L1 and bounds."""

from collections import deque

from sparklr.solvers.run import Request, SolverRun, Steps, Stop, begin


def gradient_descent(run: SolverRun) -> Steps:
    """Without a learning rate, step lengths are Barzilai and Borwein's.

    Those converge many times faster than any fixed length, provided that the objective may rise for a
    while; so a step is only refused when it is worse than each of the last ten.
    """
    yield from begin(run)
    penalty, fixed = run.objective.penalty, run.controls.learning_rate
    # Dividing by the ridge's curvature stops a heavily penalised term from dictating everyone's step.
    metric = 1.0 if fixed else 1 / (run.curvature + penalty.l2)
    run.step = fixed or run.step or 1.0
    recent, longest = deque([run.current.value], maxlen=10), 100.0
    while True:
        current = run.current
        steepest = penalty.steepest(current.point, current.gradient)
        # The longest step so far stands in for the inverse Hessian in the flattest direction.
        if run.close_enough(longest * float(steepest @ (metric * steepest))):
            return Stop.CONVERGED
        if run.exhausted:
            return Stop.MAX_ITER
        point = penalty.prox(current.point - run.step * metric * current.gradient, run.step * metric)
        trial = yield Request(point)
        if fixed:
            if run.blew_up(trial):
                return Stop.DIVERGED
            run.accept(trial)
            continue
        move = point - current.point
        distance = float(move @ (move / metric))
        if not trial.value <= max(recent) * (1 + 1e-14) - 1e-4 * distance / run.step:
            run.step /= 4
            if run.step < 1e-30:
                return Stop.STALLED
            continue
        run.accept(trial)
        recent.append(trial.value)
        change = trial.gradient - current.gradient
        if (s_dot_y := float(move @ change)) > 0:
            long, short = distance / s_dot_y, s_dot_y / float(change @ (metric * change))
            run.step = short if short < long / 2 else long
            longest = max(longest, min(long, 1e4))
