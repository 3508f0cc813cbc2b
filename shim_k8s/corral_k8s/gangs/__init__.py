"""Gangs: YuniKorn's task groups with their placeholders, and PodGroups, which need none."""
