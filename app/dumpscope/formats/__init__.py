"""A module per layout, each turning a directory into plain records."""
