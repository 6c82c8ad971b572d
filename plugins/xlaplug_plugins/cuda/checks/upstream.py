"""The messages of the CUDA plugin and NVIDIA's tools that the checks recognize."""

NO_GPUS = "No visible GPU devices"
PTXAS_VERSION = rb"(?:V|release )([0-9]+\.[0-9.]+)"
