"""The code that runs on each rank around a job: start-up, the driver's or a worker's main, and abort."""
