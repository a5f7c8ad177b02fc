"""Promises about the process: the same bits on any threads, little memory, and good manners."""

import gc
import os
import re
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import CALLS, through_every_call
from checks import assert_same_bits, ordinary, quietly, with_gaps

import fastlinreg as flr
from fastlinreg import _parallel

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and interval timers")


def run_script(*parts):
    """Run code in a fresh interpreter, and return what it prints."""
    header = "import numpy as np, fastlinreg as flr, warnings; warnings.simplefilter('ignore')"
    code = "\n".join([header, *map(textwrap.dedent, parts)])
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _uneven_groups(X, y, **options):
    keys = np.random.default_rng(0).zipf(1.5, len(y)) % 5000
    return flr.fit_groups(X, y, keys, **options)


def _spans(X, y, **options):
    time = np.random.default_rng(0).integers(0, len(y), len(y)).astype("datetime64[s]")
    span, groups = np.timedelta64(2000, "s"), np.arange(len(y)) % 3
    return flr.fit_rolling(X, y, span, time=time, groups=groups, lag=1, **options)


def _expanding(X, y, **options):
    return flr.fit_rolling(X, y, None, halflife=500, **options)


ROUTES = CALLS | {"uneven groups": _uneven_groups, "spans": _spans, "expanding": _expanding}


@pytest.mark.parametrize("call", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("hard", [False, True], ids=["easy", "hard"])
def test_the_bits_do_not_depend_on_threads(kernel, call, hard):
    X, y = ordinary((60_000, 3) if call is not flr.fit else (600_000, 3))
    if hard:
        X[:, 2] = X[:, 0] + 1e-5 * X[:, 2]
        X[9000:11000, 1] = 0.1
        y = with_gaps(y, 0.01)
    one = quietly(call, X, y, missing="drop", threads=1)
    for threads in (2, 5):
        assert_same_bits(quietly(call, X, y, missing="drop", threads=threads), one)


@pytest.mark.parametrize(("rows", "targets"), [(40, 20_000), (30_000, 20), (100_000, 4)])
@pytest.mark.parametrize("gaps", [0, 0.02])
def test_the_bits_of_many_targets_do_not_depend_on_threads(kernel, rows, targets, gaps):
    X, y = ordinary((rows, 3), (targets,))
    y = with_gaps(y, gaps)
    one = flr.fit(X, y, missing="drop", threads=1)
    assert_same_bits(flr.fit(X, y, missing="drop", threads=3), one)


def test_calls_from_several_threads():
    X, y = ordinary((100_000, 3))
    calls = list(CALLS.values()) * 3
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda call: call(X, y, threads=2), calls))
    for call, fit in zip(calls, fits, strict=True):
        assert_same_bits(fit, call(X, y, threads=1))


@through_every_call
def test_a_fit_keeps_no_reference_to_the_data(call):
    X, y = (part.copy() for part in ordinary((100_000, 2)))
    references = [weakref.ref(X), weakref.ref(y)]
    fit = call(X, y, threads=2)
    del X, y
    gc.collect()
    assert [reference() is None for reference in references] == [True, True]
    assert np.any(fit.ok)


@posix_only
def test_a_forked_child_can_fit():
    printed = run_script("""
        import os, signal
        X, y = np.random.default_rng(0).random((2, 400_000, 4))
        parent = flr.fit(X, y[:, 0], threads=3).params
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(not np.array_equal(flr.fit(X, y[:, 0], threads=3).params, parent)))
        print(os.waitpid(child, 0)[1])
    """)
    assert printed.split() == ["0"]


# What a thread of the parent is doing at the fork, and where it is held up until the fork is over.
BUSY_AT_FORK = {
    "a cached figure": (
        "flr._cov.inference.two_sided_p",
        "flr.fit(X, y).pvalue",
    ),
    "an update": (
        "flr._layouts.totals.Totals.merged",
        "sums.update(X, y, weights=y).fit()",
    ),
}


@posix_only
@pytest.mark.parametrize(("function", "work"), BUSY_AT_FORK.values(), ids=BUSY_AT_FORK)
def test_a_child_forked_beside_a_busy_thread_does_not_hang(function, work):
    printed = run_script(f"""
        import os, signal, threading
        X, y = np.random.default_rng(0).random((2, 50))
        sums = flr.Accumulator().update(X, y)
        work = lambda: {work}
        work()  # all imports are done
        original, entered, forked = {function}, threading.Event(), threading.Event()
        def held_up(*arguments):
            {function} = original
            entered.set()
            forked.wait()
            return original(*arguments)
        {function} = held_up
        threading.Thread(target=work, daemon=True).start()
        assert entered.wait(30)
        if (child := os.fork()) == 0:
            signal.alarm(10)
            work()
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """)
    assert printed.split() == ["0"]


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_fit_needs_no_new_thread(allowed, monkeypatch):
    X, y = ordinary((600_000, 3))
    start, pool = threading.Thread.start, _parallel._Pool()

    def start_up_to_the_limit(thread):
        if pool.size == allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(_parallel, "_pool", pool)
    monkeypatch.setattr(threading.Thread, "start", start_up_to_the_limit)
    assert_same_bits(flr.fit(X, y, threads=4), flr.fit(X, y, threads=1))
    assert allowed or pool.calls.empty()  # nobody would take an invitation off the queue


@pytest.mark.parametrize("shape", [(600_000, 3), (2000, 300)])
def test_a_fit_may_run_at_exit(shape):
    printed = run_script(f"""
        import atexit
        X = np.random.default_rng(0).random({shape})
        atexit.register(lambda: print(flr.fit(X, X[:, 0]).ok))
    """)
    assert printed.split() == ["True"]


def test_threads_and_memory_follow_a_quota(monkeypatch):
    monkeypatch.delenv("FASTLINREG_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    printed = run_script("""
        import os, proclimits, types
        os.sched_getaffinity = lambda pid: range(64)
        proclimits.get_cpu_limit = lambda: 2.5
        proclimits.get_memory_budget = lambda: types.SimpleNamespace(limit=5 * 10**8)
        print(flr.runtime_info()["threads"])
        try:
            flr.fit(np.broadcast_to(1.5, (10**7, 3, 1)), np.broadcast_to(1.5, (10**7, 3)))
        except ValueError as error:
            print(error)
    """)
    assert printed.split()[0] == "3"
    assert "more than the 0.5 GB" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_memory_follows_a_limit_on_the_address_space():
    printed = run_script("""
        import resource
        def stack(count):
            rows = np.broadcast_to(np.arange(3.0), (count, 3))
            return flr.fit(rows[..., None], rows, threads=1)
        stack(500_000)  # this looks up the limits, before there is one
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 200 * 10**6, hard))
        try:
            stack(4_000_000)
        except MemoryError as error:
            print(error)
        print(stack(500_000).ok.all())
    """)
    assert re.fullmatch(r"the result would take .* more than the 0\.[12]\d* GB .*\nTrue\n", printed)


@pytest.mark.parametrize("caught", [MemoryError, ValueError])
def test_a_lack_of_memory_is_both_errors(caught):
    rows = np.broadcast_to(1.5, (10**13, 3))
    with pytest.raises(caught, match="would take"):
        flr.fit(rows[..., None], rows)


def test_a_failure_to_read_the_quota_leaves_the_figures_of_the_machine(monkeypatch):
    monkeypatch.delenv("FASTLINREG_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    printed = run_script("""
        import os, proclimits
        def fail():
            raise RuntimeError("unreadable cgroup")
        os.sched_getaffinity = lambda pid: range(3)
        proclimits.get_cpu_limit = proclimits.get_memory_budget = fail
        rows = np.broadcast_to(np.arange(3.0), (10**13, 3))
        print(flr.fit(rows[:500_000, :, None], rows[:500_000]).ok.all())
        print(flr.runtime_info()["threads"])
        try:
            flr.fit(rows[..., None], rows)
        except MemoryError as error:
            print(error)
    """)
    assert printed.split()[:2] == ["True", "3"]
    assert "that this process may use" in printed


def test_ordinary_fits_do_not_wait_for_scipy_to_load():
    printed = run_script("""
        import sys
        X, y = np.random.default_rng(0).random((2, 9000, 3))
        flr.fit(X, y[:, 0])
        flr.fit_groups(X, y, np.arange(9000) % 30)
        flr.fit_rolling(X, y[:, 0], 50)
        print("scipy" in sys.modules)
    """)
    assert printed.split() == ["False"]


def test_a_small_fit_does_not_ask_for_the_quota():
    printed = run_script("""
        import sys
        X, y = np.random.default_rng(0).random((2, 100, 3))
        flr.fit(X, y[:, 0]).predict(X)
        flr.fit(X, y)
        flr.fit_groups(X, y, np.arange(100) % 3)
        flr.fit_rolling(X, y[:, 0], 10)
        print("proclimits" in sys.modules)
    """)
    assert printed.split() == ["False"]


# Each would run far longer than a second. The arrays are views of one number, so they are free.
ENDLESS = {
    "tall": "fit(rows(10**11, 8), rows(10**11)",
    "stack": "fit(rows(10**5, 2000, 60), rows(10**5, 2000)",
    "targets": "fit(rows(10**6, 8), rows(10**6, 10**5)",
    "groups": "fit_groups(rows(10**7, 64), rows(10**7), np.zeros(10**7, 'i1')",
    "rolling": "fit_rolling(rows(300_000, 60), rows(300_000), 5000, min_rows=1",
    "expanding": "fit_rolling(rows(300_000, 60), rows(300_000), None",
}


@posix_only
@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_stops_a_call(call):
    # The clock counts this process's own work, so a busy machine does not disturb it.
    printed = run_script(f"""
        import signal, time
        def rows(*shape):
            return np.broadcast_to(1.5, shape)
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        for threads in (1, 2):
            due = time.process_time() + 0.3
            signal.setitimer(signal.ITIMER_PROF, 0.3)
            try:
                flr.{call}, threads=threads)
            except KeyboardInterrupt:
                print(time.process_time() - due < threads)
        print(flr.fit(np.arange(10**6), np.arange(10**6), threads=2).ok)
    """)
    assert printed.split() == ["True"] * 3


def peak_growth(setup, call):
    """The megabytes by which a call raises the peak of resident memory."""
    printed = run_script(
        """
        import re
        from pathlib import Path
        def kilobytes(name):
            return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
        rng = np.random.default_rng(0)
        def random(*shape):
            return rng.random(shape, np.float32)
        """,
        setup,
        "Path('/proc/self/clear_refs').write_text('5')  # forget the peak so far",
        "before = kilobytes('VmRSS')",
        call,
        "print(kilobytes('VmHWM') - before)",
    )
    return int(printed) * 1024 / 1e6


# The set-up, the call, and the megabytes of the result and of one index for each row.
WORKLOADS = {
    "400 MB in Fortran order": ("X, y = random(20, 5_000_000).T, random(5_000_000)", "fit(X, y", 0),
    "ill-conditioned, weighted, with gaps": (
        "X, y = random(5_000_000, 4), random(5_000_000); X[:, 1] = X[:, 0]; y[::9] = np.nan",
        "fit(X, y, weights=X[:, 2], missing='drop'",
        0,
    ),
    "a strided stack": ("X = random(8, 500, 50, 100).T; y = X[..., 0]", "fit(X[..., 1:], y", 1),
    "an image": ("X, y = random(2000, 3), random(2000, 120, 200)[:, :, ::2]", "fit(X, y", 2),
    "long targets": ("X, y = random(300_000, 5), random(300_000, 40)", "fit(X, y", 0),
    "long targets with gaps": (
        "X, y = random(600_000, 1), random(600_000, 40); y[::7, ::2] = np.nan",
        "fit(X, y, missing='drop'",
        0,
    ),
    "polynomial terms": ("X, y = random(1_000_000, 3), random(1_000_000)", "fit(X, y, degree=3", 0),
    "shuffled groups": (
        "X, y = random(5_000_000, 4), random(5_000_000); keys = rng.integers(0, 999, len(y))",
        "fit_groups(X, y, keys",
        40,
    ),
    "a long window": (
        "X, y = random(1_000_000, 4), random(1_000_000)",
        "fit_rolling(X, y, 400_000",
        125,
    ),
}


@pytest.mark.skipif(not os.path.exists("/proc/self/clear_refs"), reason="needs Linux's /proc")
@pytest.mark.parametrize(("setup", "call", "needed"), WORKLOADS.values(), ids=WORKLOADS)
def test_memory_beyond_input_and_result(setup, call, needed):
    assert peak_growth(setup, f"flr.{call}, threads=2)") < needed + 35


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 32])
def test_tasks_that_start_far_apart_return_in_order(count, threads):
    assert _parallel.run_apart(str, range(count), threads) == list(map(str, range(count)))
