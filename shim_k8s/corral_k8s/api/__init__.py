"""A small client for the Kubernetes API: credentials, requests, and lists that stay current."""

from corral_k8s.api.client import Client
from corral_k8s.api.credentials import Credentials, load_credentials
from corral_k8s.api.errors import ApiError, CredentialsError, UnreachableError
from corral_k8s.api.informer import Informer

__all__ = [
    "ApiError",
    "Client",
    "Credentials",
    "CredentialsError",
    "Informer",
    "UnreachableError",
    "load_credentials",
]
