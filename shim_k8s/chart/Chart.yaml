apiVersion: v2
name: corral
description: A scheduler for shared batch and AI clusters that speaks YuniKorn's protocol
type: application
# Both follow pyproject.toml.
version: 0.1.0
appVersion: 0.1.0
