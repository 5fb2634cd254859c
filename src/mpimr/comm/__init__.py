"""Transports and communicators: moving bytes between ranks. Only this package and ``rma`` import mpi4py."""
