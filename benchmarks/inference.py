"""Times clustered errors against the plain fit and glum, and `score --explain 4` against a plain score.

python -m benchmarks.inference [ROWS]
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sparklr
from benchmarks import sessions
from benchmarks.objective import read
from benchmarks.timing import medians
from benchmarks.workloads import FOLDER, Workload
from sparklr.cli.main import run

WIDTH, ROWS_PER_CLUSTER, FILES = 50, 10, 10


def clustered(n_rows: int) -> Workload:
    """Each cluster's rows are scattered over all the files, which is the costliest layout."""

    def tables() -> Iterator[pa.Table]:
        rng = np.random.default_rng(0)
        coef, effects = rng.normal(size=WIDTH) / np.sqrt(WIDTH), rng.normal(size=n_rows // ROWS_PER_CLUSTER)
        for _ in range(FILES):
            matrix = rng.standard_normal((WIDTH, n_rows // FILES))
            cluster = rng.integers(len(effects), size=matrix.shape[1])
            label = coef @ matrix + effects[cluster] + rng.logistic(size=len(cluster)) > 0
            yield pa.table({f"x{j}": values for j, values in enumerate(matrix)} | {"label": label, "cluster": cluster})

    return Workload(f"clustered-{n_rows}", tables)


def glum_errors(path: str) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    (matrix, label), clusters = read(path), pq.read_table(path, columns=["cluster"])["cluster"].to_numpy()
    model = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(matrix, label)
    # glum needs the clusters numbered from 0, without gaps.
    return model.std_errors(matrix, label, clusters=np.unique(clusters, return_inverse=True)[1])


def score(data: str, *options: str) -> None:
    places = ["--model", str(FOLDER / "clustered-model"), "--output", str(FOLDER / "clustered-scores")]
    assert run(["score", "--data", data, *places, "--overwrite", *options]) == 0


def main(n_rows: int = 5_000_000) -> None:
    path = clustered(n_rows).path
    some = f"{path}/part-000[0-3].parquet"
    last: dict[str, Any] = {}
    with sessions.started("local"):
        # Untimed, so that no side pays for starting the JVM and its Python workers.
        sparklr.fit(f"{path}/part-0000.parquet", cluster="cluster").save(FOLDER / "clustered-model", overwrite=True)
        score(f"{path}/part-0000.parquet", "--explain", "4")
        fits = {
            "fit": lambda: sparklr.fit(path, exclude="cluster"),
            "fit, clustered": lambda: last.update(ours=sparklr.fit(path, cluster="cluster").coefficients),
            "glum, clustered": lambda: last.update(theirs=glum_errors(path)),
        }
        plain, ours, theirs = medians(fits).values()
        scores = {"score 40% of the rows": lambda: score(some), "--explain 4": lambda: score(some, "--explain", "4")}
        scoring, explaining = medians(scores).values()
    difference = np.abs(last["ours"]["std_error"].to_numpy() / last["theirs"] - 1).max()
    print(f"Clustered errors cost {ours / plain:.2f}x the plain fit, and are {theirs / ours:.2f}x as fast as glum's.")
    print(f"They differ from glum's by up to {difference:.1e}. Reasons cost {explaining / scoring:.2f}x a plain score.")


if __name__ == "__main__":
    main(*(int(float(word)) for word in sys.argv[1:]))
