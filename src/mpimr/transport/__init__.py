"""Moving bytes between the driver and the workers. No other package imports mpi4py."""
