"""The operations. Each package has an operation's messages, its driver side and its worker side."""
