"""Getting a plan done: workers, locks, the devices here, and SLURM."""
