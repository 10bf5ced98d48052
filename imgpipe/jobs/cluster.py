"""Runs a batch on Dask workers that share this machine's file system. Paths travel, not pixels."""

import contextlib
import functools
import logging
import os
import pickle
import pkgutil
import time
import warnings
from collections.abc import Generator
from typing import Any, NamedTuple

import imgpipe
from imgpipe import tasks
from imgpipe.backends.choice import Workload
from imgpipe.errors import ImgpipeError
from imgpipe.jobs.devices import Request, started
from imgpipe.jobs.listing import Item, groups
from imgpipe.jobs.planning import Job
from imgpipe.jobs.single import Outcome, Runner
from imgpipe.notes import Note
from imgpipe.storage.atomic import NewFile

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 120
_POLL_SECONDS = 0.5


class Order(NamedTuple):
    """Each worker chooses its device itself, from the whole job and the cluster's `cores`."""

    job: Job
    request: Request
    workload: Workload
    cores: int = 1
    folder: str = ""
    """The user's current folder, which is not the worker's."""


def on_cluster(address: str, order: Order, items: list[Item], fail_fast: bool) -> Generator[Outcome, None, None]:
    try:
        import distributed
    except ImportError:
        raise ImgpipeError("--scheduler needs Dask; pip install 'imgpipe[cluster]'") from None
    # Dask logs tracebacks from its own threads for what is reported here in a line.
    logging.disable()
    warnings.filterwarnings("ignore", module="distributed")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except Exception:
        raise ImgpipeError(
            f"cannot reach a scheduler at {address}; check the address, and that dask scheduler runs"
        ) from None
    try:
        yield from _run(client, order._replace(job=_for_workers(order.job), folder=os.getcwd()), items, fail_fast)
    except ImgpipeError:
        raise
    except Exception as error:
        raise _diagnosis(client, address, error) from None
    finally:
        with contextlib.suppress(Exception):
            client.close(timeout=_CONNECT_SECONDS)


def _check_versions(client: Any) -> None:
    """Asks with a function that every Python has."""
    for address, theirs in client.run(pkgutil.resolve_name, "imgpipe:__version__", on_error="return").items():
        if theirs != imgpipe.__version__:
            has = f"imgpipe {theirs}" if isinstance(theirs, str) else "no imgpipe"
            raise ImgpipeError(f"the worker at {address} has {has}; install {imgpipe.__version__} everywhere")


def _diagnosis(client: Any, address: str, error: Exception) -> ImgpipeError:
    """A lost scheduler and mixed versions each show as many kinds of error."""
    try:
        found = client.get_versions()
        _check_versions(client)
    except ImgpipeError as mismatch:
        return mismatch
    except Exception:
        return ImgpipeError(f"lost the scheduler at {address}; run again with --resume")
    machines = [each["packages"] for each in (found["client"], found["scheduler"], *found["workers"].values())]
    if mixed := [name for name in ("python", "dask", "distributed") if len({each[name] for each in machines}) > 1]:
        return ImgpipeError(f"the cluster has several versions of {' and '.join(mixed)}; install one everywhere")
    cause = " ".join(str(error).split())[:200]
    return ImgpipeError(f"the cluster failed ({type(error).__name__}: {cause}); see its logs")


def _for_workers(job: Job) -> Job:
    umask = os.umask(0)
    os.umask(umask)
    if not job.write.no_clobber:
        return job._replace(umask=umask)
    # The file system's clock is the one that stamps the outputs.
    beside = os.path.join(job.write.target or "", "clock") if job.write.template else job.write.target or ""
    with contextlib.closing(NewFile(beside)) as clock:
        return job._replace(umask=umask, started_ns=os.fstat(clock.stream.fileno()).st_ctime_ns)


def _run(client: Any, order: Order, items: list[Item], fail_fast: bool) -> Generator[Outcome, None, None]:
    from distributed import KilledWorker

    workers: dict[str, int] = {}
    asked, last_worker = 0.0, time.monotonic()

    def slots() -> int:
        nonlocal workers, asked, last_worker
        if time.monotonic() > asked + _POLL_SECONDS:  # workers come and go
            before, workers, asked = workers, client.nthreads(), time.monotonic()
            last_worker = asked if workers else last_worker
            if workers.keys() - before.keys():
                _check_versions(client)
        if asked > last_worker + _WORKER_SECONDS:
            raise ImgpipeError(
                f"the scheduler has had no worker for {_WORKER_SECONDS} s; start dask worker, then use --resume"
            )
        return sum(workers.values())

    def room() -> int:
        return max(slots(), 1) * (1 if fail_fast else 2)

    while not (cores := slots()):
        time.sleep(_POLL_SECONDS)
    work = functools.partial(run_group, imgpipe.__version__, pickle.dumps(order._replace(cores=cores)))
    packed = (pickle.dumps(group) for group, _ in groups(items, cores, one_by_one=fail_fast))
    for group, future in tasks.submit_all(client.get_executor(pure=False), work, packed, room):
        try:
            yield from pickle.loads(future.result())
        except KilledWorker:
            for item in pickle.loads(group):
                yield Outcome(item, 1, f"{item.path}: workers died on it; give them more memory")


def run_group(version: str, packed_order: bytes, packed_items: bytes) -> bytes:
    """Runs on a worker. All but the version is packed, since another version might not unpack it."""
    if version != imgpipe.__version__:
        raise ImgpipeError(f"a worker has imgpipe {imgpipe.__version__}, not {version}; install one version everywhere")
    order, items = pickle.loads(packed_order), pickle.loads(packed_items)
    # The extra "./" marks the paths to shorten again.
    job, prefix = order.job, os.path.join(order.folder, ".", "")
    rooted = functools.partial(os.path.join, prefix)
    steps = tuple(step.with_paths(rooted) for step in job.steps)
    write = job.write._replace(target=rooted(job.write.target))
    runner = Runner(job._replace(steps=steps, write=write, lists=tuple(map(rooted, job.lists))))
    choice = order.request.choice(order.workload, order.cores)

    def run(item: Item) -> Outcome:
        done = runner.run(
            item._replace(path=rooted(item.path), later=tuple(map(rooted, item.later))),
            lambda plan: started(choice, tasks.core_count()),
            1,
        )
        return done._replace(
            item=item,
            error=done.error.replace(prefix, ""),
            notes=tuple(Note(kind, text.replace(prefix, "")) for kind, text in done.notes),
            outputs=tuple(path.removeprefix(prefix) for path in done.outputs),
        )

    return pickle.dumps(list(map(run, items)))
