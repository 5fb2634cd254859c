"""The share schemes, which move task data through one-sided (RMA) windows. Only ``launch`` imports this."""
