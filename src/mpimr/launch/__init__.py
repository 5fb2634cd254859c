"""Starting ranks, giving them their roles, and making sure that all of them end."""
