"""The vocabulary of driver and workers.

A command's head is ``(name, arguments, news, number)``. Its first parcel, if it has one, is the broadcast
value; the parcels of newly shipped functions come last. ``Worker`` has one method a command.
"""

from typing import Any, NamedTuple

READ = "read"  # take pieces and read them
LOAD = "load"  # turn what was read into partitions
MAP = "map"  # apply a function to each partition, and reply with the results or keep them
FETCH = "fetch"  # reply with chosen partitions
FOLD = "fold"  # apply a function, and reduce the results in the form agreed before
DESCRIBE = "describe"  # reply with the form of a fold result that did not fit the agreement
AGREE = "agree"  # adopt a form, and reduce that result in it
COMBINE = "combine"  # fold with the user's own operation, and reply with the result
BRANCH = "branch"  # fold in a fixed order, and reply with the nodes of the tree that are complete
EMIT = "emit"  # apply a function that yields pairs, and hold them by reducer
REDUCE = "reduce"  # exchange those pairs among the workers, and reduce them
HOLD = "hold"  # keep the broadcast value as a variable
SHOW = "show"  # reply with a variable, if this is the first worker
ALLGATHER = "allgather"  # make a variable by joining the arrays that the last fold's tasks left
ALLREDUCE = "allreduce"  # make one by summing them
PARTS = "parts"  # reply with them
TRACE = "trace"  # begin to record each round
RECORD = "record"  # cease to, and reply with the record
REPORT = "report"  # begin or cease to send word of the tasks of a data set as they finish
CALL = "call"  # reply with the result of a function
HOST = "host"  # reply with the name of the host
BORROW = "borrow"  # add some partitions of one data set to another
RESUME = "resume"  # after a loss, keep only the partitions that the driver knows to be here
STOW = "stow"  # under a share scheme, move a new data set to the input pool
METER = "meter"  # under a share scheme, reply with the meter's reading
RESET = "reset"  # forget a failed round, and all scratch
NEWS = "news"  # nothing but the news
STOP = "stop"

# The first item of a reply's head. DONE is followed by a summary of a Bundle, and FAILED by a Failure.
# WANT asks for the next task of a dynamic data set, and CLOCK for the driver's time.
# FINISHED is followed by a number of tasks, and SUPPLY by a request that concerns the input pool.
# STARTED names the task that comes next, if any, and is answered with whether to go on doing so.
DONE, FAILED, CLEAN, WANT, FINISHED, SUPPLY = "done", "failed", "clean", "want", "finished", "supply"
STARTED, CLOCK = "started", "clock"


class ControlUpdate(NamedTuple):
    """Housekeeping that rides on the next command."""

    released: list[int]  # data sets and variables
    forgotten: list[int]  # functions
    # Functions: the number, and whether it has no fingerprint; or within one process, the object itself.
    shipped: list[tuple[int, Any]]
    import_path: list[str]
    folder: str | None  # a new working folder
