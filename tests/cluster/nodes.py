"""Runs Ray nodes on this machine, as told on standard input. Its environment must be private."""

import os
import sys

assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"

os.environ["RAY_TMPDIR"] = os.environ["HOME"]

from ray.cluster_utils import Cluster  # noqa: E402

SMALL = {"object_store_memory": 80 * 2**20}

head = {"num_cpus": 0, "include_dashboard": False}
cluster = Cluster(
    initialize_head=True, head_node_args=head | SMALL | {"_system_config": {"worker_niceness": 0}}
)
worker = cluster.add_node(num_cpus=2, **SMALL)
print(cluster.address, flush=True)
for line in sys.stdin:
    if line.strip() == "kill":
        cluster.remove_node(worker, allow_graceful=False)
    else:
        worker = cluster.add_node(num_cpus=2, **SMALL)
    print("done", flush=True)
cluster.shutdown()
