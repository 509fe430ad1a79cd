# yaml-language-server: $schema=job.schema.json
# NASA Black Marble HDF5 tiles of one date, as one mosaic. Change the path.
input:
  path: ../downloads/VNP46A2.A2022290.h*v*.h5
  product: black-marble
  # To keep only high-quality retrievals, and drop the pixels that were gap-filled:
  # mask: {variable: Mandatory_Quality_Flag, keep: [0]}
  # For the median of the clear nights in a year, match A2022??? in the path, and add:
  # variable: DNB_BRDF-Corrected_NTL
  # mask: {variable: QF_Cloud_Mask, bits: 6-7, max: 1}
  # composite: median
output:
  path: ../out/black-marble.zarr
