"""Install programs from conda-forge: conda_install.py FOLDER PACKAGE..."""

import asyncio
import os
import sys

import rattler


async def install(folder, *packages):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # Rattler's threads can crash Python as it shuts down.
