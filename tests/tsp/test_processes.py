"""`solve` among threads, forks and signals."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ptr_fast import tsp
from ptr_fast._extension import native
from ptr_fast.tsp import rounds, search

PROGRAM = """
import multiprocessing, threading, numpy as np, torch
from ptr_fast import tsp

def length(cities):
    return tsp.solve(np.random.default_rng(0).random((cities, 2))).length

torch.set_num_threads(2)
expected = length(50)
torch.ones(10**6).exp()  # starts this thread's OpenMP team
multiprocessing.set_start_method("fork")
with multiprocessing.Pool(1) as pool:
    print(pool.apply_async(length, (50,)).get(100) == expected)

def outlive_the_main_thread():
    threading.main_thread().join()
    print(length(50) == expected)

threading.Thread(target=outlive_the_main_thread).start()
"""


def uniform(cities):
    return np.random.default_rng(cities).random((cities, 2))


def test_after_a_fork_and_after_the_main_thread_has_ended():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["True", "True"], done.stderr


def test_python_threads():
    def order(cities):
        return tsp.solve(uniform(cities), polish=cities < 100).order.tolist()

    sizes = [20, 21, 22, 101, 102]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(order, sizes)) == [order(cities) for cities in sizes]


def test_ctrl_c_ends_a_batch_in_the_middle_of_an_instance(monkeypatch):
    wait = search.wait

    def wait_then_interrupt(*arguments, **options):
        wait(*arguments, **options)
        signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(search, "wait", wait_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tsp.solve_batch(uniform(50)[None], kicks_per_city=1e300)


def test_a_cancelled_round_gives_up_and_greedy_edges_finish_the_tour():
    instance, monitor = tsp.Instance(uniform(500)), native.tsp.Monitor()
    tour = native.rounds.NetworkTour(instance.native_cities, True, -1, instance.fixed_edges, 0, 3600, monitor)
    monitor.cancel()
    with pytest.raises(native.rounds.OutOfTime):
        rounds.describe([tour.whole], "cpu")
    tour.take_whole(3600)
    assert instance.length(tour.order()) < 1.3 * 0.7124 * 500**0.5
