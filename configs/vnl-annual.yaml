# yaml-language-server: $schema=job.schema.json
# EOG VNL annual composites, as downloaded: 86401 x 33601 pixels in a .tif.gz. Change the paths and years.
# 2012 is named 201204-201212. Keep its other version, 201204-201303, in another directory.
input:
  path: "../downloads/VNL_*_{year}*_global_*.average_masked*.tif.gz"
  product: vnl
  # bbox: [-11, 35, 32, 61]  # west, south, east, north
series:
  year: [2012, 2020, 2023]
# zones: {path: ../downloads/countries.gpkg, id: NAME}
output:
  path: ../out/vnl.zarr
