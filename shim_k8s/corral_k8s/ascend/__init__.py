from corral_k8s.hardware.family import Family


class Ascend(Family):
    pass
