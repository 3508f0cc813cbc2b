"""The families that the shim runs with. A new kind of hardware is added here, and nowhere else."""

from corral_k8s.ascend import Ascend
from corral_k8s.ascend.faults import AscendFaults
from corral_k8s.dra import Dra
from corral_k8s.gpu_sharing import GpuSharing
from corral_k8s.hardware.family import Family
from corral_k8s.recovery import Recovery
from corral_k8s.topology import Topology

# A later one sees, and may overrule, what the earlier ones have made of an ask.
FAMILIES: tuple[type[Family], ...] = (Topology, GpuSharing, Dra, Ascend, AscendFaults, Recovery)
