"""Variables, and the ``allgather`` and ``allreduce`` that make them among the workers."""
