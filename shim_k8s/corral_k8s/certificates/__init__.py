"""Certificates for Services, from authorities that replicas share through a Secret."""
