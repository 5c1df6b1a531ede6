import os
import subprocess
import sys

# In a process of its own, where no thread has yet taken control of BLAS, and whose BLAS starts with two threads.
OVERLAPPING_FITS = """
from concurrent.futures import ThreadPoolExecutor

import numpy
from threadpoolctl import threadpool_info, threadpool_limits

from sparklr.workflows.threads import one_blas_thread

def threads():
    return max(library["num_threads"] for library in threadpool_info())

before, fits = threads(), [(ThreadPoolExecutor(1), one_blas_thread()) for _ in range(2)]
for thread, limit in fits:
    thread.submit(limit.__enter__).result()
assert fits[0][0].submit(threads).result() == 1
for thread, limit in fits:
    thread.submit(limit.__exit__, None, None, None).result()
assert threads() == before, threads()
with threadpool_limits(1):
    assert threads() == 1
"""


def test_blas_gets_its_threads_back_when_the_first_fit_is_not_the_last_to_end():
    subprocess.run([sys.executable, "-c", OVERLAPPING_FITS], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True)
