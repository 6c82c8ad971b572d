"""What a client needs to span a job: jaxlib's gloo collectives, fed from the job's store."""
