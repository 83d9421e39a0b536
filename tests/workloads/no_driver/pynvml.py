"""NVML as on a machine with no NVIDIA driver, whatever this machine has."""


class NVMLError(Exception):
    pass


def nvmlInit():
    raise NVMLError
