"""Connection to a `distributed` cluster: one that the run starts and stops, or an existing one."""

import importlib
import logging
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import distributed
from distributed.deploy import Cluster as DaskCluster

from livingness import interrupts
from livingness.engine.executors.distributed import DistributedExecutor
from livingness.engine.executors.distributed_internals import (
    close_quietly,
    connect_client,
    maintain_queue_workers,
    silence_logging,
)
from livingness.errors import InputError
from livingness.job.model import Cluster

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS, QUEUE_TIMEOUT_SECONDS = 60, 3600
LOCAL_CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
    # Ctrl-C reaches every process of a terminal, but only the driver should stop the workers.
    "preload": ["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
}


@contextmanager
def open_cluster_executor(spec: Cluster, client: distributed.Client | None) -> Iterator[DistributedExecutor]:
    """Yield an executor on `client`, if given, or else on the cluster that `spec` names or describes.

    Only a client or cluster that is created here is closed on exit. Raise `InputError` if the scheduler is unreachable
    or the cluster does not start.
    """
    with interrupts.limit_shutdown_time(), ExitStack() as stack:
        if client is None:
            # Dask logs a traceback for each fault that it recovers from. The others reach the user as errors.
            stack.enter_context(silence_logging())
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="distributed|dask_")
            if spec.address or spec.scheduler_file:
                client = _connect_to_scheduler(spec, stack)
            else:
                client = connect_client(stack, _start_cluster(spec, stack))
        yield DistributedExecutor(
            client, spec.timeout or (QUEUE_TIMEOUT_SECONDS if spec.class_ else WORKER_TIMEOUT_SECONDS)
        )


def _connect_to_scheduler(spec: Cluster, stack: ExitStack) -> distributed.Client:
    location = spec.address or spec.scheduler_file
    if spec.scheduler_file:
        deadline = time.monotonic() + (spec.timeout or WORKER_TIMEOUT_SECONDS)
        while not os.path.exists(spec.scheduler_file):  # Dask would wait without a timeout.
            if time.monotonic() > deadline:
                raise InputError(f"cluster.scheduler_file: there is no file {location}. Start the scheduler first.")
            time.sleep(0.1)
    try:
        security = None
        if tls := spec.tls:
            security = distributed.Security(
                tls_ca_file=tls.ca_file,
                tls_client_cert=tls.cert,
                tls_client_key=tls.key,
                require_encryption=True,
            )
        return connect_client(
            stack,
            spec.address,
            scheduler_file=spec.scheduler_file,
            security=security,
            timeout=spec.timeout or CONNECT_TIMEOUT_SECONDS,
        )
    except Exception as error:  # Addresses, sockets and certificates raise unrelated exception types.
        raise InputError(
            f"Cannot reach the scheduler at {location} ({error}). Check that it runs, its address, and cluster.tls."
        ) from None


def _start_cluster(spec: Cluster, stack: ExitStack) -> DaskCluster:
    cluster_class = _import_cluster_class(spec.class_ or "distributed.LocalCluster")
    options = dict(spec.options)
    is_local, is_job_queue = (
        issubclass(cluster_class, distributed.LocalCluster),
        cluster_class.__module__.startswith("dask_jobqueue"),
    )
    if is_local:
        options = LOCAL_CLUSTER_OPTIONS | {"n_workers": spec.workers, "threads_per_worker": 1} | options
    elif is_job_queue:
        # A scheduler runs any code that it is sent, and this one listens on a shared network.
        options = {"security": True, "silence_logs": logging.CRITICAL} | options
        options["scheduler_options"] = {"dashboard_address": "127.0.0.1:0"} | options.get("scheduler_options", {})
    try:
        default_worker_count = options.pop("n_workers", 1) if is_job_queue else 0
        cluster = cluster_class(**options)
        stack.callback(close_quietly, cluster)
        if is_job_queue:
            maintain_queue_workers(cluster, spec.workers or default_worker_count, stack)
        elif spec.workers and not is_local:
            cluster.scale(spec.workers)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InputError(f"cluster.options: {cluster_class.__name__} did not start ({cause}).") from None
    return cluster


def _import_cluster_class(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    package = module.partition(".")[0]
    invalid_class_error = InputError(
        f"cluster.class: {name} is not a Dask cluster class, such as dask_jobqueue.SLURMCluster."
    )
    # Importing runs code, so a job may name Dask's packages only.
    if not (package in ("dask", "distributed") or package.startswith("dask_")) or "._" in name:
        raise invalid_class_error
    try:
        # This also restores the signal handlers: dask-jobqueue makes Ctrl-C exit with status 0.
        with interrupts.defer_interrupts():
            cluster_class = getattr(importlib.import_module(module), attribute, None)
    except ImportError as error:
        raise InputError(f"cluster.class: {error}. Install livingness with its jobqueue or kubernetes extra.") from None
    if not (isinstance(cluster_class, type) and issubclass(cluster_class, DaskCluster)):
        raise invalid_class_error
    return cluster_class
