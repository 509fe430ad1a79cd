# yaml-language-server: $schema=job.schema.json
# For deploy/slurm.sbatch. Without a cluster key, a run has a thread for each core that Slurm binds it to.
input:
  path: ../data/sample/korea_viirs.tif
tiles:
  size: 512
output:
  path: ../out/slurm.zarr
