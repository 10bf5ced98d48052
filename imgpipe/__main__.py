"""Starts the imgpipe command. It imports as little as it can, since start-up is most of a small job."""

import os
import sys


def main() -> None:
    """Runs the command line, in a warm worker if one takes it, and ends the process with its status."""
    status = None
    _fill_closed_streams()
    if "IMGPIPE_WARM" in os.environ:
        from imgpipe.warm.client import hand_over

        status = hand_over(os.environ["IMGPIPE_WARM"], sys.argv[1:])
    if status is None:
        try:
            status = _run_here()
        except KeyboardInterrupt:
            status = 130
    # All files are closed and flushed by now; tearing down NumPy and CUDA would only take time.
    os._exit(status)


def _fill_closed_streams() -> None:
    """Opens the null device for each standard stream that is closed.

    Otherwise a file that took the stream's number would get its messages. Data for a closed stdout still fails.
    """
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.set_inheritable(os.open(os.devnull, os.O_WRONLY if number == 2 else os.O_RDONLY), True)
    sys.stdout, sys.stderr = (each or open(os.devnull, "w") for each in (sys.stdout, sys.stderr))  # noqa: SIM115


def _run_here() -> int:
    """Loads imgpipe as quickly as it can, runs the command in this process, and gives its exit status."""
    import gc
    import time

    began = time.perf_counter() - time.process_time()  # Python's own start kept it busy
    gc.disable()
    # imgpipe runs its own threads. OpenBLAS reads this as it loads; commands that `warm` starts must not inherit it.
    inherited = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from imgpipe.machine import cuda_driver

    if cuda_driver.is_sure_to_be_used(sys.argv[1:]):
        cuda_driver.start()
    # From deep among other imports it takes milliseconds more, since Python keeps freeing and remaking its stack's end.
    import numpy  # noqa: F401

    from imgpipe import cli
    from imgpipe.machine import heap, system, termination

    if sys.argv[1:] and not sys.argv[1].startswith("-"):  # a command's modules load sooner while nothing is collected
        import imgpipe.cli.filters  # noqa: F401
    if inherited is None:
        del os.environ["OPENBLAS_NUM_THREADS"]
    else:
        os.environ["OPENBLAS_NUM_THREADS"] = inherited
    system.use_utf8_for_text()
    heap.share_among_threads()
    termination.clean_up_first()
    gc.freeze()
    gc.enable()
    return cli.run(sys.argv[1:], began)


if __name__ == "__main__":
    main()
