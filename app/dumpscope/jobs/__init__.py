"""Background work: the four kinds of job, their runner and executors, and following."""
