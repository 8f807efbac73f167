"""What operations do, as traits, from a table of their names for each framework."""
