"""A drop-in for `mindspore.offline_debug.dbg_services`, in both its `device_id` and its `rank_id` generation."""

from dumpscope.dbg_services.records import (
    Parameter,
    TensorBaseData,
    TensorData,
    TensorInfo,
    TensorStatData,
    WatchpointHit,
)
from dumpscope.dbg_services.service import DbgLogger, DbgServices, get_version, log

__all__ = [
    "DbgLogger",
    "DbgServices",
    "Parameter",
    "TensorBaseData",
    "TensorData",
    "TensorInfo",
    "TensorStatData",
    "WatchpointHit",
    "get_version",
    "log",
]
