"""Run work on threads or on a Dask cluster, and stop it safely on Ctrl-C."""
