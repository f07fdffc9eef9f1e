"""Starting values, the search, and the diagnosis of where it ends."""
