"""What outlives a process: saved executables and the compile cache."""
