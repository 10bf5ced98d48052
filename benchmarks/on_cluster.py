"""Prints the seconds of a command on workers of one core each: python on_cluster.py WORKERS imgpipe ARGUMENTS..."""

import importlib
import subprocess
import sys
import time

from distributed import Client, LocalCluster


def load_imgpipe() -> None:
    """A cluster's workers live longer than one job, so their start does not count."""
    for module in ("imgpipe.jobs.cluster_worker", "imgpipe.stages.restoring", "imgpipe.backends.cpu"):
        importlib.import_module(module)


def main(workers: str, *command: str) -> None:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=int(workers), **options) as cluster, Client(cluster) as client:
        client.run(load_imgpipe)
        start = time.perf_counter()
        subprocess.check_call([*command, "--scheduler", cluster.scheduler_address])
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
