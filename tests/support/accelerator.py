"""A client of the fake plugin's ACCELERATOR variant, which treats host memory as GPU memory."""

import xlaplug

CUDA = 2


def accelerator_client(library):
    class Accelerator(xlaplug.DevicePlugin):
        dlpack_device_type = CUDA

        def library_path(self):
            return library

    return xlaplug.create_client(Accelerator())


class DLPackExporter:
    """Exports a NumPy array's capsules, and claims that they are on the given DLPack device."""

    def __init__(self, array, device=(1, 0)):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: device


def on_gpu(array):
    return DLPackExporter(array, (CUDA, 0))
