# yaml-language-server: $schema=job.schema.json
# The demo: the committed sample in 20 tiles, and each of the two Koreas as an image of its own.
input:
  path: ../data/sample/korea_viirs.tif
tiles:
  size: 512
zones:
  path: ../data/sample/korea_zones.geojson
  id: name
output:
  path: ../out/korea.zarr
  cell: 60
