"""Installs conda-forge packages into a folder, with no conda installation needed."""

import asyncio
import os
import platform
import sys
from pathlib import Path

import rattler
from rattler.package import BuildString


def host() -> list[rattler.GenericVirtualPackage]:
    """rattler's own detection calls HIP, and a test that traces the whole host would see that."""
    versions = {
        "__unix": "0",
        "__linux": ".".join(platform.release().split(".")[:2]),
        "__glibc": platform.libc_ver()[1],
    }
    build = BuildString("0")
    return [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in versions.items()
    ]


async def install(prefix: Path, cache: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=host(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # rattler's threads can crash the interpreter while it shuts down.
    os._exit(0)
