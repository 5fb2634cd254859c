"""``fold``: apply a function to every partition, and reduce the results to one value on the driver."""
