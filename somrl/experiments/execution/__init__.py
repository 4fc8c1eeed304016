"""Execution of trials, locally or on Dask, and tracking of the code and files they use."""
