"""Where this process stands in a multi-process job."""
