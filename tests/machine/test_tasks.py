"""Tasks that are shared among threads and forked processes."""

import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from imgpipe.machine.tasks import InBatches, WorkerLost, in_processes


def test_tasks_that_wait_go_together_by_kind():
    batches, begun, go = [], threading.Event(), threading.Event()

    def work(kind, numbers):
        begun.set()
        go.wait()
        batches.append((kind, len(numbers)))
        return [kind / number for number in numbers]

    together, asked = InBatches(work, 4), [(1, 9), *((2, number) for number in range(1, 7)), (3, 0), (3, 1)]
    with ThreadPoolExecutor(len(asked)) as pool:
        futures = [pool.submit(together, *asked[0])]
        begun.wait()
        futures += [pool.submit(together, *each) for each in asked[1:]]
        while len(together._waiting) < len(asked) - 1:
            time.sleep(0.001)
        go.set()
    assert sorted(batches) == [(1, 1), (2, 2), (2, 4), (3, 2)]
    assert [each.result() for each in futures[:-2]] == [kind / number for kind, number in asked[:-2]]
    assert all(isinstance(each.exception(), ZeroDivisionError) for each in futures[-2:])


@pytest.mark.linux
def test_forked_workers_do_each_task_once_however_large_its_result():
    results = list(in_processes(lambda number: (number, bytes(number * 10_000)), range(30), 3, 4))
    assert sorted((number, len(data)) for number, data in results) == [(each, each * 10_000) for each in range(30)]


@pytest.mark.linux
@pytest.mark.parametrize(
    ("fault", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: signal.raise_signal(9), WorkerLost)]
)
def test_a_fault_in_a_worker_is_raised_and_leaves_no_process(fault, error):
    others = multiprocessing.active_children()
    with pytest.raises(error):
        list(in_processes(lambda number: fault() if number == 5 else bytes(200_000), range(100), 3, 6))
    assert multiprocessing.active_children() == others


@pytest.mark.linux
def test_closing_lets_only_the_tasks_under_way_finish(tmp_path):
    (folder := tmp_path / "done").mkdir()
    results = in_processes(lambda number: (folder / str(number)).touch(), range(100), 2, 3)
    next(results)
    results.close()
    assert sorted(path.name for path in folder.iterdir()) == ["0", "1", "2"]
