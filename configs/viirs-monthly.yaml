# yaml-language-server: $schema=job.schema.json
# EOG monthly composites, as downloaded: up to six archives a month, of one satellite. Change the path and months.
input:
  path: "../downloads/SVDNB_*_{month}01-*.tgz"
  product: viirs-monthly
  mask:  # A 0 can mean "not observed", which the count of cloud-free nights tells.
    member: "*.cf_cvg.tif"
    min: 1
  floor: 0.25  # These are unmasked: without a floor, the background's noise is scored too.
series:
  month: [202101, 202102, 202103]
output:
  path: ../out/viirs-monthly.zarr
