"""The names that Ascend's components use."""

VENDOR = "huawei.com/"
ASCEND_910 = "Ascend910"
ASCEND_310 = "Ascend310"
ASCEND_310P = "Ascend310P"
CHIPS = (ASCEND_910, ASCEND_310P, ASCEND_310)
CORES = VENDOR + "npu-core"
MAX_CHIPS = 256  # On one node, and so the bound of their ids.

# Namespaces.
SYSTEM = "kube-system"
MINDX = "mindx-dl"
VOLCANO = "volcano-system"

# On nodes.
ACCELERATOR = "accelerator"
KIND = "accelerator-type"
SERVER_TYPE = "servertype"
CHIP_NAME = "node.kubernetes.io/npu.chip.name"
CARD_TYPE = "infer-card-type"
DUO_CARD = "card-300i-duo"
NODED = "nodeDEnable"
BASE_DEVICES = "baseDeviceInfos"

# On jobs.
RING_CONTROLLER = "ring-controller.atlas"
STRATEGY_310 = "npu-310-strategy"
DUO = "duo"
DISTRIBUTED = "distributed"
TOR_AFFINITY = "tor-affinity"
SP_BLOCK = "sp-block"
FAULT_SCHEDULING = "fault-scheduling"
RETRY_TIMES = "fault-retry-times"
POD_RESCHEDULING = "pod-rescheduling"
PROCESS_RECOVERY = "process-recover-enable"
ELASTIC = "elastic-scheduling"
SUB_HEALTH_STRATEGY = "subHealthyStrategy"

# On pods.
LEVEL = "vnpu-level"
DVPP = "vnpu-dvpp"
RANK = "hccl/rankIndex"
REAL = VENDOR + "AscendReal"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
PREDICATE_TIME = "predicate-time"
DISTRIBUTED_JOB = "distributed-job"
IS_SHARED_TOR = "isSharedTor"
IS_HEALTHY = "isHealthy"
SHARED_TOR_IP = "sharedTorIp"

# The causes of faults.
NODE_UNHEALTHY = "NodeUnhealthy"
CARD_UNHEALTHY = "CardUnhealthy"
SUB_HEALTH = "SubHealthFault"

# Node attributes of our own. The core's messages name those of the domains.
STATE = "corral.io/npu-state"
TOR = "corral.io/tor"
TOR_SLOT = "corral.io/tor-slot"
TOR_SLICE = "corral.io/tor-slice"
SUPER_POD = "corral.io/super-pod"
