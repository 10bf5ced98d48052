import threading
import time
from concurrent.futures import ThreadPoolExecutor

from imgpipe.tasks import InBatches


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
