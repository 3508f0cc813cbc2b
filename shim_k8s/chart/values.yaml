# docs/install.md explains these.

# Permissions that not every cluster needs.
rbac:
  # Create pods in any namespace: the placeholders of YuniKorn's task groups.
  taskGroups: true
  # Patch nodes: the lock that HAMi's device plugin expects.
  sharedGpus: false
  # Read and write the ConfigMaps of Ascend's components. The namespace mindx-dl must exist.
  ascend: false
  # Where Ascend jobs run, for their reset-config ConfigMaps. ["*"] means everywhere.
  ascendJobNamespaces: []
