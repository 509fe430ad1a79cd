# yaml-language-server: $schema=job.schema.json
# For deploy/compose.yaml. The sample is in the image; checkpoints and output go to the object store.
input:
  path: ../data/sample/korea_viirs.tif
tiles:
  size: 512
output:
  path: s3://livingness/korea.zarr
cluster:
  address: tcp://scheduler:8786
  timeout: 120
