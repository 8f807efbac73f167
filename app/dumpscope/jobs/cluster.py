"""Workers on a Dask cluster that sees the same filesystem."""

from dumpscope.jobs.threads import Workers


class Cluster(Workers):
    def __init__(self, address: str) -> None:
        raise NotImplementedError
