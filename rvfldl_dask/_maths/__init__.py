"""The method on numpy blocks. Nothing here imports Dask, Prefect or zarr."""
