# yaml-language-server: $schema=job.schema.json
# For deploy/kubernetes.yaml, which passes the scheduler's address. Put in your own bucket.
input:
  path: s3://YOUR_BUCKET/viirs/*.tif
  product: vnl
output:
  path: s3://YOUR_BUCKET/results/viirs.zarr
cluster:
  timeout: 1800 # Nodes may have to start and pull the image.
