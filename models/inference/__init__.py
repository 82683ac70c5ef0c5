"""Running a network on a CPU or GPU."""
