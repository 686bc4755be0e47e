"""From files as people have them to one checked layout."""
