from corral_k8s.hardware.family import Family


class Dra(Family):
    pass
