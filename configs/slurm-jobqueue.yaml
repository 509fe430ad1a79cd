# yaml-language-server: $schema=job.schema.json
# Many nodes: the run submits its workers as Slurm jobs, and replaces those that end. Needs the jobqueue extra.
input:
  path: ../data/sample/korea_viirs.tif
tiles:
  size: 512
output:
  path: ../out/slurm-jobqueue.zarr
cluster:
  class: dask_jobqueue.SLURMCluster
  workers: 8
  options: # Of one Slurm job. Add your site's queue, account and interface.
    cores: 4
    processes: 4
    memory: 8GiB # Each process is started with --memory-limit set to its share.
    walltime: "01:00:00"
    log_directory: out/slurm-logs
