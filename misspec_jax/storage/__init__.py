"""Zarr stores that are written block by block, and can be resumed."""
