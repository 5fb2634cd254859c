"""Tables in CSV and other delimited text.

``file`` describes and parses one file. It has ``dialect`` find the delimiter and the decimal mark, ``header``
the columns, ``footer`` the end of the data, and ``splitting`` the cuts between partitions.
"""
