"""One iteration of one rank as operations joined by their inputs, and its loader."""
