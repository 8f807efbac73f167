"""Run by MindSpore 2.0.0's interpreter: a `too_large` check of iteration 0. Prints seconds and hits as JSON."""

import json
import os
import sys
import time

from mindspore.offline_debug.dbg_services import DbgServices, Parameter

dump, threshold = sys.argv[1], float(sys.argv[2])
names = [file.split(".")[1] for file in os.listdir(f"{dump}/rank_0/Net/0/0")]
started = time.perf_counter()
services = DbgServices(dump)
services.initialize("Net", True)
nodes = {name: {"rank_id": [0], "root_graph_id": [0], "is_output": True} for name in names}
parameters = [Parameter(name, name != "max_gt", threshold) for name in ("abs_mean_gt", "max_gt", "min_gt", "mean_gt")]
services.add_watchpoint(1, 15, nodes, parameters)
hits = services.check_watchpoints(0)
print(json.dumps([time.perf_counter() - started, [hit.name for hit in hits if not hit.error_code]]))
