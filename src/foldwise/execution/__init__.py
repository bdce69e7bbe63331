"""Running a plan's fits on threads, processes or a Dask cluster."""
