"""Certificates and tokens in a directory that changes as a mounted Secret does."""

import ssl
from itertools import count

import trustme

READER, OPERATOR, EAST, WEST = (f"{name}-0123456789abcdef" for name in ("r", "o", "e", "w"))
TOKENS = f"{READER} reader\n{OPERATOR} operator ann\n{EAST} manager east\n{WEST} manager west\n"


class Mount:
    """Each file is a link through `..data`, which is swapped at once for all of them."""

    def __init__(self, directory, **files):
        self._directory, self._files, self._versions = directory, {}, count()
        directory.mkdir()
        self.swap(**files)

    def __getitem__(self, name):
        return self._directory / name

    def swap(self, **files):
        self._files |= files
        version = self[f"..{next(self._versions)}"]
        version.mkdir()
        for name, content in self._files.items():
            (version / name).write_bytes(content.encode() if isinstance(content, str) else content)
            if not self[name].is_symlink():
                self[name].symlink_to(f"..data/{name}")
        self["..new"].symlink_to(version.name)
        self["..new"].replace(self["..data"])


def pair(ca, name="127.0.0.1", **subject):
    issued = ca.issue_cert(name, **subject)
    return {"cert": issued.cert_chain_pems[0].bytes(), "key": issued.private_key_pem.bytes()}


def client_pair(ca, name, role=""):
    return pair(ca, "client.test", common_name=name, organization_name=f"corral:{role}")


class Pki:
    """An authority, and the files of a server that it has certified."""

    def __init__(self, directory):
        self.ca, self._directory, self._clients = trustme.CA(), directory, count()
        self.server = self.mount(**pair(self.ca), tokens=TOKENS)

    def mount(self, **files):
        directory = self._directory / f"secret-{next(self._clients)}"
        return Mount(directory, **{"ca": self.ca.cert_pem.bytes(), **files})

    def flags(self, *names):
        known = {
            "tokens": "--tokens",
            "ca": "--client-ca",
            "cert": "--tls-cert",
            "key": "--tls-key",
        }
        return [
            word for name in ("cert", "key", *names) for word in (known[name], self.server[name])
        ]

    def context(self, shown=None, ca=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        (ca or self.ca).configure_trust(context)
        if shown:
            mount = self.mount(**shown)
            context.load_cert_chain(mount["cert"], mount["key"])
        return context
