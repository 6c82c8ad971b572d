"""The process that rank 0 starts. It takes the roll call, hosts the service and reports faults."""
