"""Prints, as JSON, the cards that CUDA shows this process. Needs only the driver's own library.

With a number of MiB as its argument, it then takes that much of the first card until it is killed.
"""

import ctypes
import json
import signal
import sys
import uuid

NO_DEVICE = 100


def call(cuda, name, *arguments):
    if error := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} failed with CUDA error {error}")


def devices(cuda):
    if cuda.cuInit(0) == NO_DEVICE:
        return
    call(cuda, "cuInit", 0)  # names any other error
    count = ctypes.c_int()
    call(cuda, "cuDeviceGetCount", ctypes.byref(count))
    for ordinal in range(count.value):
        device = ctypes.c_int()
        call(cuda, "cuDeviceGet", ctypes.byref(device), ordinal)
        yield device


def uuid_of(cuda, device):
    """Without NVML's GPU- or MIG- in front. The second version gives a slice its own."""
    raw = ctypes.create_string_buffer(16)
    call(cuda, "cuDeviceGetUuid_v2", raw, device)
    return str(uuid.UUID(bytes=raw.raw))


def fill(cuda, device, mib):
    context, memory, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(mib << 20)
    call(cuda, "cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call(cuda, "cuCtxSetCurrent", context)
    call(cuda, "cuMemAlloc_v2", ctypes.byref(memory), size)
    call(cuda, "cuMemsetD8_v2", memory, ctypes.c_ubyte(1), size)
    call(cuda, "cuCtxSynchronize")


def main(mib=None):
    cuda = ctypes.CDLL("libcuda.so.1")
    found = list(devices(cuda))
    if found:
        fill(cuda, found[0], int(mib or 1))
    print(json.dumps([uuid_of(cuda, device) for device in found]), flush=True)
    if mib:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
