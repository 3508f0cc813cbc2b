"""A copy of the last good config file, for a restart that finds a bad one."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp

from corral_core.config import Config, ConfigError
from corral_core.server.config_file import read_config, read_replacement

log = logging.getLogger(__name__)


def read_or_fall_back(path: Path, copy: Path) -> Config:
    """Raises the ConfigError of `path` if neither is good."""
    try:
        # With something to go back to, an emptied file is as bad as it is at a reload.
        config = read_replacement(path) if os.path.exists(copy) else read_config(path)
    except ConfigError as error:
        with suppress(ConfigError):
            config = read_config(copy)
            for problem in error.problems:
                log.error("config not loaded, the last good one in %s is used: %s", copy, problem)
            return config
        raise
    _keep(config, copy)
    return config


def keeping(apply: Callable[[Config], None], copy: Path) -> Callable[[Config], None]:
    writer = ThreadPoolExecutor(1)  # In order, and a slow disk holds nothing up.

    def apply_and_keep(config: Config) -> None:
        apply(config)
        writer.submit(_keep, config, copy)

    return apply_and_keep


def _keep(config: Config, copy: Path) -> None:
    """The copy is replaced whole or not at all."""
    draft = ""
    try:
        descriptor, draft = mkstemp(dir=copy.parent, prefix=f".{copy.name}.")
        with open(descriptor, "wb") as file:
            file.write(config.text.encode())
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, copy)
    except OSError as error:
        log.warning("a restart could not fall back on this config: %s: %s", copy, error.strerror)
        with suppress(OSError):
            os.unlink(draft)
