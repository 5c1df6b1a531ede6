from sparklr.lifecycle.label_rate import Tolerance, segment_anomalies
from sparklr.lifecycle.periods import DAY, Clock, LabelCounts


def test_a_fall_that_one_window_cannot_prove_is_proved_with_the_days_before_it():
    def series(days, rows, rate):
        return {day: LabelCounts(rows, {"0": 1 - rate(day), "1": rate(day)}) for day in days}

    def counts(days):
        return {"nz": series(days, 100, lambda day: 0.13 if day < 28 else 0.075)}, series(days, 4000, lambda day: 0.09)

    def faults(looks_back):
        tolerance = Tolerance(looks_back=looks_back)
        return list(segment_anomalies(*counts(range(33, 40)), *counts(range(39)), Clock(DAY, 39), tolerance))

    assert not faults(False) and faults(True)[0].periods[0] in range(28, 33)
