"""Leaving dead ranks behind, by Open MPI's User-Level Failure Mitigation."""

import traceback
from types import BuiltinMethodType, MethodType
from typing import Any

from mpi4py import MPI

_LOSSES = MPI.ERR_PROC_FAILED, MPI.ERR_PROC_FAILED_PENDING, MPI.ERR_REVOKED


def is_loss(error: BaseException) -> bool:
    return isinstance(error, MPI.Exception) and error.Get_error_class() in _LOSSES


def shrink(comm: MPI.Intracomm, revoke: bool, go_on: bool) -> tuple[MPI.Intracomm, bool]:
    """Every rank that lives calls this. Returns their communicator, and whether all want to go on."""
    while True:
        if revoke:
            comm.Revoke()  # which ends what the others are waiting for
        comm = MPI.Intracomm(comm.Shrink())
        try:
            return comm, bool(comm.Agree(go_on))
        except MPI.Exception as error:  # another has died, which Agree tells to all or to none
            if not is_loss(error):
                raise
            revoke = False


def abandoned(error: BaseException) -> list[Any]:
    """The requests that an exception cut off. MPI may yet write to their buffers, which they keep alive."""
    values = [
        value for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values()
    ]
    values += [item for value in values if type(value) is list for item in value[:1024]]
    values += [value.__self__ for value in values if isinstance(value, BuiltinMethodType | MethodType)]
    return [value for value in values if isinstance(value, MPI.Request)]


def ranks_in(comm: MPI.Intracomm, whole: MPI.Intracomm) -> list[int]:
    own, other = comm.Get_group(), whole.Get_group()
    ranks = own.Translate_ranks(None, other)
    own.Free()
    other.Free()
    return ranks
