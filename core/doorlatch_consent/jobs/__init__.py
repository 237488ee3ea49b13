"""The durable job queue and its schedules. `worker` runs the jobs."""
