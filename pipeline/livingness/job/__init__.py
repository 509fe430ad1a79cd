"""The job: its model, its YAML file and its series."""
