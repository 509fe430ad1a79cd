"""The output directory during a run: which job it holds, and which files are removed as steps begin and end."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from livingness.engine.identity import find_differences
from livingness.engine.manifest import MANIFEST_FILE, StepEntry, read_manifest, write_manifest
from livingness.engine.output_validation import (
    create_unwritable_error,
    list_content,
    validate_ownership,
    validate_writable,
)
from livingness.engine.plan import Plan
from livingness.engine.stage_runner import read_stage_progress
from livingness.engine.stages.write_series import get_step_keys
from livingness.errors import InputError, LivingnessError, format_list
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import WORK_DIRECTORY, acquire_lease, is_lease_file
from livingness.filesystem.retry import DISK_FULL_ERRNOS
from livingness.store.chunk_reader import CorruptStoreError, StoreReplacedError
from livingness.store.ownership import OwnedFiles, list_journaled_labels, list_reserved_names
from livingness.store.reader import Store, read_root_document
from livingness.store.schema import STEP_KEY, STEPS_GROUP, STEPS_KEY, TASK_ARRAYS, get_step_directory
from livingness.store.verification import verify_store

log = logging.getLogger("livingness")

REMOVAL_MARKER_FILE = "clearing"
"""Exists while an old result is being removed, and lists the labels of its steps."""


@dataclass(frozen=True)
class RunProgress:
    """The state of an unfinished store."""

    stage_title: str = "Starting"
    done_count: int = 0
    """The number of finished tasks in that stage."""
    task_count: int = 0
    checkpoint_count: int = 0
    """The number of finished tasks in all stages."""
    finished_step_count: int = 0
    step_count: int = 0
    """0 unless the job is a series."""

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `show --json` prints."""
        steps = {"steps_done": self.finished_step_count, "steps_total": self.step_count} if self.step_count else {}
        return {
            "status": "unfinished",
            "stage": self.stage_title,
            "done": self.done_count,
            "total": self.task_count,
            "checkpoints": self.checkpoint_count,
            **steps,
        }


class OutputDirectory:
    """The output at `url`. A method that writes or removes files must be called inside `hold_lease`.

    A job without a series has one step, whose label is empty and whose store is the output itself.
    """

    def __init__(self, url: str) -> None:
        self.directory = Directory(url)
        self._was_interrupted = False
        self._was_empty = False
        """Whether the output held nothing when the lease was taken. Its state then needs no requests to read."""
        self._manifest_lock = threading.Lock()

    @property
    def work_directory(self) -> Directory:
        return self.directory / WORK_DIRECTORY

    def get_result_directory(self, plan: Plan) -> Directory:
        return get_step_directory(self.directory, plan.step.label)

    def get_scratch_directory(self, plan: Plan) -> Directory:
        return self.work_directory / plan.fingerprint

    def validate_ownership(self, plans: list[Plan]) -> None:
        """Raise `InputError` if a run of `plans` would replace a user's files, its own input, or part of a store."""
        validate_ownership(self.directory, dict.fromkeys(path for plan in plans for path in plan.files))

    def validate_writable(self) -> None:
        validate_writable(self.directory)

    @contextmanager
    def hold_lease(self) -> Iterator[None]:
        """Hold the lease, which every directory that this object returns then checks before each change.

        Raise `StoreInUseError` if another process holds it.
        """
        unleased = self.directory
        with ExitStack() as stack:
            if unleased.is_local and not unleased.exists():
                stack.callback(unleased.remove_if_empty, "")
            try:
                self.directory = stack.enter_context(acquire_lease(unleased, wait=False))
            except Exception as error:
                if isinstance(error, LivingnessError) or getattr(error, "errno", None) in DISK_FULL_ERRNOS:
                    raise
                raise create_unwritable_error(unleased, error) from None
            stack.callback(setattr, self, "directory", unleased)
            stack.callback(setattr, self, "_was_empty", False)
            work_files = self.work_directory.list_entries()
            self._was_interrupted = not all(map(is_lease_file, work_files))
            self._was_empty = not self._was_interrupted and self.directory.list_entries() == [WORK_DIRECTORY]
            if REMOVAL_MARKER_FILE in work_files:
                self.remove_results([])
            yield

    def _read_root_attrs(self, label: str) -> dict[str, Any] | None:
        """Return the root attributes of the step `label`, or None if it is not finished."""
        document = read_root_document(get_step_directory(self.directory, label))
        return document["attributes"] if document else None

    def is_finished(self, plan: Plan) -> bool:
        """Return whether an earlier run finished the step of `plan`."""
        return not self._was_empty and self._read_root_attrs(plan.step.label) is not None

    def open_if_complete(self, plans: list[Plan]) -> Store | None:
        """Return the store if it holds the complete, verified result of `plans`, and nothing is left to remove."""
        if self._read_root_attrs("") is None or self.work_directory.exists():
            return None
        with suppress(CorruptStoreError, StoreReplacedError):
            store = Store(self.directory)  # First, so that `verify_store` notices a run that replaces it from now on.
            self.reconcile_plans(plans)
            expected_steps = list(get_step_keys(plans).items()) if plans[0].step.label else []
            if list(store.step_keys.items()) == expected_steps and verify_store(store).ok:
                return store
        return None

    def has_content(self) -> bool:
        """Return whether the output holds a result, a part of one, or a manifest."""
        result_names = list_reserved_names(None) - {WORK_DIRECTORY}
        return not result_names.isdisjoint(self.directory.list_entries()) or self.work_directory.exists(MANIFEST_FILE)

    def reconcile_plans(self, plans: list[Plan]) -> list[Plan]:
        """Return `plans` with the tile sizes of their unfinished steps.

        Raise `InputError`, listing the differences, if the output holds another job.
        """
        if self._was_empty:
            return plans
        manifest, root = read_manifest(self.work_directory), self._read_root_attrs("")
        if root:
            was_series: bool | None = STEPS_KEY in root
        else:
            started_labels = [label for label, entry in manifest.items() if entry and not entry.has_input_error]
            labels = started_labels or [label for label in self._list_step_labels() if self._read_root_attrs(label)]
            was_series = any(labels) if labels else None
        if was_series not in (None, bool(plans[0].step.label)):
            self._raise_job_mismatch([f"it was {'' if was_series else 'not '}a series"])
        reconciled_plans = []
        for plan in plans:
            label = plan.step.label
            root_attrs, entry = self._read_root_attrs(label), manifest.get(label)
            if entry and entry.has_input_error and find_differences(entry.identity, plan.identity):
                entry = None  # The job or its input has been corrected.
            identity = root_attrs["identity"] if root_attrs else entry and entry.identity
            if identity and (changes := find_differences(identity, plan.identity)):
                self._raise_job_mismatch([f"in step {label}, {changes[0]}", *changes[1:]] if label else changes)
            if entry:
                if entry.tile_size != plan.grid.tile_width and "size" in plan.step.job.tiles.model_fields_set:
                    log.warning("Keeping the tile size that this run began with, %d", entry.tile_size)
                plan = plan.with_tile_size(entry.tile_size)
            reconciled_plans.append(plan)
        return reconciled_plans

    def _raise_job_mismatch(self, changes: list[str]) -> NoReturn:
        raise InputError(
            f"{self.directory.url} holds another job: {format_list(changes, 5)}. "
            "Choose another output.path, or start again with --overwrite."
        )

    def _list_step_labels(self) -> list[str]:
        """Return the labels of the steps that runs wrote here. A user's copy of a step records another label."""
        labels = {*(self._read_root_attrs("") or {}).get(STEPS_KEY, {}), *list_journaled_labels(self.directory)}
        with suppress(InputError):
            labels |= read_manifest(self.work_directory).keys()
        with suppress(FileNotFoundError, ValueError):
            labels |= {*json.loads(self.work_directory.read(REMOVAL_MARKER_FILE))}
        other_labels = {*(self.directory / STEPS_GROUP).list_entries()} - labels
        labels |= {label for label in other_labels if (self._read_root_attrs(label) or {}).get(STEP_KEY) == label}
        return sorted(labels - {""})

    def begin_step(self, plan: Plan, labels: list[str]) -> None:
        """Record in the manifest that the step of `plan` is in progress, and that the job has the steps `labels`."""
        label = plan.step.label
        entry = None if self._was_empty else read_manifest(self.work_directory).get(label)
        if not self._was_empty and (entry is None or entry.fingerprint != plan.fingerprint):
            if entry and not find_differences(entry.identity, plan.identity):
                log.warning(
                    "Restarting %s: another version of livingness wrote its checkpoints, which this one cannot use",
                    self.get_result_directory(plan),
                )
            self._remove_unreferenced(label)  # A chunk of another attempt would be read where this one omits it.
            if entry:
                self.work_directory.remove(entry.fingerprint)
        self._update_manifest(label, StepEntry(plan.identity, plan.grid.tile_width, plan.fingerprint), labels)

    def _update_manifest(self, label: str, entry: StepEntry | None, labels: list[str] | None = None) -> None:
        """Set the entry of the step `label`. `labels` replaces the steps that are not in progress."""
        with self._manifest_lock:
            manifest = read_manifest(self.work_directory)
            if labels is not None:
                manifest = dict.fromkeys(labels) | {key: value for key, value in manifest.items() if value}
            write_manifest(self.work_directory, manifest | {label: entry})

    def end_step(self, plan: Plan, is_published: bool) -> None:
        """Remove the scratch directory of `plan`, and every file of its step to which no root refers."""
        label = plan.step.label
        if is_published and not self._was_interrupted:
            OwnedFiles(self.directory, label).discard_journal()
        else:
            self._remove_unreferenced(label)
        self.work_directory.remove(plan.fingerprint)
        self._update_manifest(label, None)

    def suspend_step(self, plan: Plan) -> None:
        """Keep a step's checkpoints after a task failed to read the input, without reserving the output for its job."""
        label, manifest = plan.step.label, read_manifest(self.work_directory)
        entry, progress = manifest[label], read_stage_progress(self.get_scratch_directory(plan))
        if entry and progress and progress.checkpoint_count:
            self._update_manifest(label, replace(entry, has_input_error=True))
        else:
            self.end_step(plan, is_published=False)

    def _remove_unreferenced(self, label: str) -> None:
        files = OwnedFiles(self.directory, label)
        if self._read_root_attrs(label):
            files.record_arrays(TASK_ARRAYS)
        files.remove_unreferenced()

    def remove_results(self, retained_plans: list[Plan]) -> None:
        """Remove every result, and all scratch files except those of `retained_plans`.

        If this is interrupted, the next `hold_lease` completes it.
        """
        labels = self._list_step_labels()
        self.work_directory.write(REMOVAL_MARKER_FILE, json.dumps(labels).encode())
        for label in ("", *labels):
            OwnedFiles(self.directory, label).remove_result()
        write_manifest(self.work_directory, {})
        self._remove_work_files({REMOVAL_MARKER_FILE, MANIFEST_FILE, *(plan.fingerprint for plan in retained_plans)})
        self.work_directory.remove_file(REMOVAL_MARKER_FILE)

    def _remove_work_files(self, retained_names: set[str]) -> None:
        names = [
            name
            for name in self.work_directory.list_entries()
            if name not in retained_names and not is_lease_file(name)
        ]
        self.work_directory.remove(*names)

    def remove_temporary_files(self) -> None:
        """Remove every owned file that is not part of a finished result, except the lease."""
        started_labels = {label for label, entry in read_manifest(self.work_directory).items() if entry}
        for label in sorted(started_labels | {*list_journaled_labels(self.directory)}):
            self._remove_unreferenced(label)
        self._remove_work_files({MANIFEST_FILE})
        self.work_directory.remove_file(MANIFEST_FILE)

    def roll_back_attempt(self) -> None:
        """After an `InputError`, remove the temporary files unless a step is in progress.

        The manifest stays in a directory that has content but no root, as it marks that directory as owned.
        """
        if not any(read_manifest(self.work_directory).values()) and (
            self._read_root_attrs("") or list_content(self.directory) <= {WORK_DIRECTORY}
        ):
            self.remove_temporary_files()

    def read_progress(self) -> RunProgress | None:
        """Return the progress of an unfinished store, or None if the output is not one."""
        is_finished = self._read_root_attrs("") and not self.work_directory.exists(REMOVAL_MARKER_FILE)
        if is_finished or not self.work_directory.exists():
            return None
        manifest, progress = read_manifest(self.work_directory), RunProgress()
        for entry in filter(None, manifest.values()):
            if stage := read_stage_progress(self.work_directory / entry.fingerprint):
                checkpoint_count = progress.checkpoint_count + stage.checkpoint_count
                progress = RunProgress(stage.title, stage.done_count, stage.task_count, checkpoint_count)
        if not any(manifest):
            return progress
        finished_step_count = sum(bool(self._read_root_attrs(label)) for label in manifest)
        return replace(progress, finished_step_count=finished_step_count, step_count=len(manifest))
