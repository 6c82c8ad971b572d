"""A client of the fake's variant ACCELERATOR, which takes NumPy's memory for a GPU's."""

import xlaplug

CUDA = 2


def accelerator_client(library):
    class Accelerator(xlaplug.DevicePlugin):
        dlpack_device_type = CUDA

        def library_path(self):
            return library

    return xlaplug.create_client(Accelerator())


class Lender:
    """NumPy's capsules from something that is not an array, on any DLPack device."""

    def __init__(self, array, device=(1, 0)):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: device


def on_gpu(array):
    return Lender(array, (CUDA, 0))
