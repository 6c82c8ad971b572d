"""The checks that `xlaplug doctor` runs for CUDA, in order from the hardware up."""

from xlaplug_plugins.cuda.checks import (
    built_in,
    compiler,
    driver,
    install,
    libraries,
    machine,
    memory,
    nccl,
    nccl_network,
    nvml,
    settings,
)

CHECKS = (
    machine.gpu_access,
    machine.gpu_visibility,
    install.plugin_wheels,
    driver.nvidia_driver,
    built_in.built_in_cuda,
    nvml.management_library,
    libraries.nvidia_libraries,
    compiler.ptxas_and_libdevice,
    settings.allocator_variables,
    settings.device_variables,
    settings.rank_placement,
    memory.free_memory,
    nccl.nccl_library,
    nccl.shared_memory,
    nccl.peer_to_peer,
    nccl_network.socket_interfaces,
    nccl_network.infiniband,
    nccl_network.network_plugin,
)
