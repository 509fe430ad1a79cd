# yaml-language-server: $schema=job.schema.json
# DMSP-OLS v4 stable lights, as downloaded: 0 to 63, with 255 for no data. Change the path and the satellite-years.
input:
  path: "../downloads/{image}.v4.tar"
  product: dmsp
series:
  image: [F101992, F142002, F182013]
output:
  path: ../out/dmsp.zarr
