"""The CPU, jaxlib, CUDA and TPU plugins. They use only the public API, as a vendor's would."""
