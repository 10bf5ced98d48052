"""Runs tasks side by side, over threads, forked processes or a cluster, with a bound on how many are under way."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from imgpipe.machine import system, termination
from imgpipe.messages.errors import ImgpipeError

if TYPE_CHECKING:  # it brings in logging, which a small job should not wait for
    from concurrent.futures import Executor, Future
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

_Kind = TypeVar("_Kind")
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_POLL_SECONDS = 1
_NUMBER_BYTES = 8
_LOST = "a worker was killed, perhaps for lack of memory; try fewer --jobs, with --resume"

_interruptions = contextvars.ContextVar[tuple[threading.Event, ...]]("interruptions", default=())


class WorkerLost(ImgpipeError):
    """Signals that a forked worker has ended before its time, as when it is killed."""


def core_count() -> int:
    """Gives the cores that this process may use, by its affinity and its container's quota."""
    return system.usable_cores()


def submit_all(
    executor: "Executor", work: Callable[[_Task], _Result], tasks: Iterable[_Task], room: Callable[[], int]
) -> Iterator[tuple[_Task, "Future[_Result]"]]:
    """Starts tasks in order, and yields each when it is done. `room` says how many may be under way now."""
    from concurrent.futures import FIRST_COMPLETED, wait

    waiting = iter(tasks)
    pending: dict[Future[_Result], _Task] = {}
    while True:
        for task in islice(waiting, max(room() - len(pending), 0)):
            pending[executor.submit(work, task)] = task
        if not pending:
            return
        for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
            yield pending.pop(future), future


@contextlib.contextmanager
def threads(work: Callable[[_Task], _Result], count: int) -> Iterator[tuple["Executor", Callable[[_Task], _Result]]]:
    """Gives a pool of threads, and `work` in the form to submit to it. Notes reach the caller's list."""
    from concurrent.futures import ThreadPoolExecutor

    context, interrupted = contextvars.copy_context(), threading.Event()
    context.run(_interruptions.set, (*_interruptions.get(), interrupted))
    with ThreadPoolExecutor(count) as pool:
        try:
            yield pool, lambda task: context.copy().run(work, task)
        except KeyboardInterrupt:
            interrupted.set()
            raise


def in_threads(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], count: int, ahead: int
) -> Generator[_Result, None, None]:
    """Yields each task's result when it is done, with at most `ahead` tasks under way.

    When this ends, raises or is closed, no task is still running.
    """
    with threads(work, count) as (pool, run):
        for _, future in submit_all(pool, run, tasks, lambda: ahead):
            yield future.result()


def in_processes(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], count: int, ahead: int
) -> Generator[_Result, None, None]:
    """Runs tasks as `in_threads` does, but in forked workers, for work that mostly holds Python's lock.

    They inherit the tasks, and take their numbers from one pipe, so the first is at work while the others are forked.
    CUDA does not survive the fork.
    """
    import multiprocessing

    context, listed, parent = multiprocessing.get_context("fork"), list(tasks), os.getpid()
    numbers = (number.to_bytes(_NUMBER_BYTES) for number in range(len(listed)))
    to_take, to_give = os.pipe()
    workers: dict[Connection, BaseProcess] = {}

    def serve(answers: "Connection") -> None:
        os.close(to_give)
        termination.become_worker(parent)
        while number := os.read(to_take, _NUMBER_BYTES):
            try:
                answers.send((work(listed[int.from_bytes(number)]), None))
            except Exception as error:
                answers.send((None, error))

    try:
        os.write(to_give, b"".join(islice(numbers, ahead)))
        for _ in range(count):
            received, sent = context.Pipe(duplex=False)
            with sent:
                (worker := context.Process(target=serve, args=[sent])).start()
            workers[received] = worker
        for result, error in islice(_answers(workers), len(listed)):
            if error:
                raise error
            yield result
            os.write(to_give, next(numbers, b""))
    except KeyboardInterrupt:
        _terminate(workers)
        raise
    finally:
        os.close(to_give)
        os.close(to_take)
        while workers:
            with contextlib.suppress(WorkerLost):
                next(_answers(workers), None)


def _answers(workers: "dict[Connection, BaseProcess]") -> Iterator[Any]:
    """Yields what workers send, and takes out those that end. If one was killed, it ends the rest, and raises."""
    from multiprocessing.connection import wait

    while workers:
        ready: list[Any] = wait(list(workers))
        for connection in ready:
            try:
                yield connection.recv()
            except (EOFError, OSError):
                connection.close()
                (worker := workers.pop(connection)).join()
                if worker.exitcode:
                    _terminate(workers)
                    raise WorkerLost(_LOST) from None


def _terminate(workers: "dict[Connection, BaseProcess]") -> None:
    for worker in workers.values():
        worker.terminate()


def for_each(
    work: Callable[[_Task], object], tasks: Iterable[_Task], count: int, on_failure: Callable[[], None] = lambda: None
) -> None:
    """Does each task, on `count` threads. When this returns or raises, no task is still running.

    `on_failure` has to free any task that waits for another.
    """

    def guarded(task: _Task) -> None:
        try:
            work(task)
        except BaseException:
            on_failure()
            raise

    if count <= 1:
        for task in tasks:
            guarded(task)
        return
    for _ in in_threads(guarded, tasks, count, count + 1):
        pass


def each_result(work: Callable[[_Task], _Result], tasks: Sequence[_Task], count: int) -> list[_Result]:
    """Does each task as `for_each` does, and gives the results in the order of their tasks."""
    done: dict[int, _Result] = {}
    for_each(lambda index: done.update({index: work(tasks[index])}), range(len(tasks)), min(count, len(tasks)))
    return [done[index] for index in range(len(tasks))]


def stop_if_interrupted() -> None:
    """Raises if Ctrl-C was pressed. That reaches only the main thread, so long work on others calls this often."""
    if any(event.is_set() for event in _interruptions.get()):
        raise KeyboardInterrupt


class InBatches(Generic[_Kind, _Task, _Result]):
    """Gathers the tasks that threads call it with.

    Those of one kind that come while `work` is busy go to it together.
    """

    def __init__(self, work: Callable[[_Kind, list[_Task]], list[_Result]], most: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._work, self._most, self._worker = work, most, ThreadPoolExecutor(1)
        self._waiting: dict[Future[_Result], tuple[_Kind, _Task]] = {}
        self._lock = threading.Lock()

    def __call__(self, kind: _Kind, task: _Task) -> _Result:
        from concurrent.futures import Future

        future: Future[_Result] = Future()
        with self._lock:
            self._waiting[future] = kind, task
        self._worker.submit(self._run_with, future)
        return future.result()

    def _run_with(self, first: "Future[_Result]") -> None:
        """Runs one waiting task together with others of its kind, unless it has been done already."""
        if first.done():
            return
        with self._lock:
            kind = self._waiting[first][0]
            alike = [first, *(each for each, (own, _) in self._waiting.items() if own == kind and each is not first)]
            batch = {future: self._waiting.pop(future)[1] for future in alike[: self._most]}
        try:
            results = list(zip(batch, self._work(kind, list(batch.values())), strict=True))
        except Exception as error:
            for future in batch:
                future.set_exception(error)
        else:
            for future, result in results:
                future.set_result(result)


class Turnstile:
    """Lets threads pass in the order of their positions."""

    def __init__(self) -> None:
        self._position = 0
        self._abandoned = False
        self._changed = threading.Condition()

    def wait(self, position: int) -> bool:
        """Waits for the turn of a position, and gives False if that will never come."""
        with self._changed:
            self._changed.wait_for(lambda: self._position == position or self._abandoned)
            return not self._abandoned

    def advance(self, count: int) -> None:
        """Moves the turn on by `count` positions."""
        with self._changed:
            self._position += count
            self._changed.notify_all()

    def abandon(self) -> None:
        """Frees all threads that wait, now or later, without their turns."""
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()
