"""The process that rank 0 starts. It admits the ranks, hosts the service and reports faults."""
