"""Running a job: its plan, stages, checkpoints, executors and output directory. `driver` has the entry points."""
