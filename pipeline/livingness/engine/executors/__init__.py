"""Executors, which run batches of tasks on local threads or on a `distributed` cluster."""
