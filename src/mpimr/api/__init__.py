"""The objects that a job uses: ``Driver``, ``Dataset``, ``Variable`` and ``ArrayHandle``."""
