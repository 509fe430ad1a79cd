"""CF variables. xarray reads NetCDF, HDF5 and Zarr, so each has one meaning, the same as a DataArray's."""
