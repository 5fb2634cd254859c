"""Starting ranks, giving them their roles, and seeing that all of them end."""
