"""Read and write the files and tables that users bring or keep."""
