"""Grids of runs, in this process or on Slurm."""
