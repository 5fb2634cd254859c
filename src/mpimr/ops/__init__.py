"""The operations. Each is a package with up to three modules of the same names.

``messages.py``
    Its commands and replies, as subclasses of ``Command`` and ``Reply``.
``driver.py``
    Functions that send those commands. An operation that makes a data set has a ``Transformation`` here,
    which also says how to recompute lost partitions.
``worker.py``
    A subclass of ``OperationWorker``, whose methods handle the commands. Every worker finds it by itself.
"""
