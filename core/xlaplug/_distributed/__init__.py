"""This process's place in a multi-process job, and the stores that the ranks share."""
