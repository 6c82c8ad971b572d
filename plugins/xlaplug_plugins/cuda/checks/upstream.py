"""The messages of the CUDA plugin, JAX and NVIDIA's libraries that the checks recognize."""

NO_GPUS = "No visible GPU devices"
PTXAS_VERSION = rb"(?:V|release )([0-9]+\.[0-9.]+)"

# NCCL. XLA quotes its last warning, and with NCCL_DEBUG=WARN it prints every one.
NO_NCCL = "Unable to load NCCL"
SHARED_MEMORY_SIGNS = ("shared memory segment", "/dev/shm", "unhandled system error", "SIGBUS")
LOCKED_MEMORY_SIGNS = ("ibv_reg_", "ibv_create_", "unhandled system error")
NCCL_MISSING = rf"{NO_NCCL} library|libnccl\.so[.0-9]*: cannot open shared object file"
SHARED_MEMORY_DENIED = r"(?:shared memory|/dev/shm|shm_open).{0,120}(?:Permission denied|Read-only)"
SHARED_MEMORY_FULL = (
    r"Error while creating shared memory segment|failed to extend /dev/shm|"
    r"posix_fallocate failed|/dev/shm.{0,120}No space left on device"
)
SHARED_MEMORY_APART = r"Error while attaching to shared memory segment"
LOCKED_MEMORY = (
    r"ibv_(?:reg_\w*mr\w*|create_[cq][qp]) failed(?: with error Cannot allocate memory|(?! with))|"
    r"RLIMIT_MEMLOCK is [0-9]+ bytes"
)
OPEN_FILES = r"Too many open files"
NO_INTERFACE = r"no socket interface found|NET/Socket : no interface found"
NO_NETWORK = r"Error: network .{1,40} not found|Failed to initialize any NET plugin"
NO_CONNECTION = (
    r"(?:[Cc]onnect to|PollConnect to) \S+<[0-9]+> (?:failed|returned)[\w :]{0,60}|"
    r"socket\w*Connect\w*: .{0,60}(?:No route to host|timed out|Network is unreachable)"
)
INFINIBAND_FAILED = (
    r"NET/IB ?: Got completion (?:from peer|with error)|"
    r"ibv_(?:modify|create|reg)_\w+ failed[\w ]{0,60}|"
    r"NET/IB ?: Attempted to connect incompatible devices"
)
SAME_GPU = r"Duplicate GPU detected|Multiple Ranks are using the same GPU"
NVLINK_SHARP = r"Failed to bind NVLink SHARP|nvls\.cc:[0-9]+ (?:\(\w+\) )?NCCL WARN Cuda failure"
NO_PEER_ACCESS = (
    r"Cuda failure.{0,6}'(?:peer access is not supported|peer mapping resources exhausted)|"
    r"failed to open CUDA IPC handle|P2P is disabled between NVLINK connected GPUs"
)
NCCL_FOR_OTHER_CUDA = r"Cuda failure.{0,6}'CUDA driver version is insufficient"
NCCL_TOO_OLD = (
    r"Cuda failure.{0,6}'(?:named symbol not found|invalid device function|no kernel image)|"
    r"undefined symbol: nccl\w+"
)
NCCL_ALGORITHM = r"[Nn]o algorithm/protocol available|Unrecognized (?:element|prefix) token"
NCCL_ADDRESS = r"Invalid NCCL_COMM_ID"
NCCL_TOPOLOGY = (
    r"Could not find real path of /sys\S*|Attribute \w+ of node \w+ not found|"
    r"XML (?:Topology has wrong version|Parse|Import Channel)"
)
NCCL_CUDA_FAILURE = r"Cuda failure|unhandled cuda error"

# JAX's checks of NVIDIA's libraries, and XLA's of cuDNN.
OUTDATED = (
    r"Outdated (\w+) installation found|"
    r"Found (\w+) version [0-9]+, but JAX was built against version [0-9]+|"
    r"Loaded runtime (CuDNN) library: [0-9.]+ but source was compiled with: [0-9.]*[0-9]|"
    r"(cuDNN) (?:< )?9\.10\.0 (?:\([0-9]+ found\) )?had an? (?:binary \S+ )?issue"
)
NOT_LOADED = (
    r"Unable to load (\w+)\. Is it installed\?|The (cu\w+) library was not found|(cuDNN) not found|"
    r"(CUDNN)_STATUS_SUBLIBRARY_(?:LOADING_FAILED|VERSION_MISMATCH)|"
    r"(?:Could not load library|Unable to load any of) \{?lib(cudnn)_\w+"
)
NO_HANDLE = (
    r"Could not create (cudnn) handle(?:: \w+)?|failed to create (cublas) handle(?:: \w+)?|"
    r"(DNN) library initialization failed|Failed to initialize (BLAS) support|"
    r"(?:gpu|cu)(solver|blas|sparse)(?:Dn)?Create\S* failed|(cuSolver) internal error"
)
OUT_OF_MEMORY = (
    r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|Cuda failure.{0,6}'out of memory|"
    r"CU(?:DNN|BLAS|SOLVER)_STATUS_ALLOC_FAILED|Out of memory while trying to allocate|"
    r"Failed to CUDA calloc|Memory usage: [0-9]{1,8} bytes free"
)

# Compiling and loading kernels.
PTX_TOO_NEW = (
    r"CUDA_ERROR_UNSUPPORTED_PTX_VERSION|PTX was compiled with an unsupported toolchain|"
    r"CUDA_ERROR_INVALID_IMAGE|device kernel image is invalid"
)
PTXAS_TOO_OLD = (
    r"Unsupported \.version [0-9.]+; current version is '[0-9.]+'|ptxas too old|"
    r"'sm_[0-9]+[af]?' is not defined for option 'gpu-name'|ptxas does not support CC [0-9.]*[0-9]|"
    r"Program with \.target 'sm_\w+' cannot be compiled to future architecture|"
    r"nvlink fatal.{0,200}newer than toolkit"
)
NO_COMPILER = (
    r"No PTX compilation provider is available|libdevice not found|Failed to launch ptxas|"
    r"libdevice is required by this HLO module|Couldn't (?:find a suitable version of|invoke) ptxas"
)
NO_TEMPORARY_FILE = (
    r"couldn't get temp CUBIN file name|ptxas fatal.{0,12}(?:Output|Could not open).{0,20}file|"
    r"tempfile-\S+; (?:No space left on device|Permission denied|Read-only file system)"
)
NO_KERNEL = r"no kernel image is available|CUDA_ERROR_NO_BINARY_FOR_GPU|cudaErrorNoKernelImage"

# The driver. Its statuses also appear by name, or in the words of CUDA's runtime.
STATUS = r"CUDA_ERROR_([A-Z_]+)"
STATUS_IN_WORDS = {
    34: r"CUDA driver is a stub library",
    35: r"CUDA driver version is insufficient|cudaErrorInsufficientDriver",
    46: r"CUDA-capable devices?(?:\(s\))? (?:is/)?are busy or unavailable",
    214: r"uncorrectable ECC error",
    802: r"system not yet initialized",
    803: r"kernel version [0-9.]+ does not match DSO version [0-9.]+|unsupported display driver",
    804: r"forward compatibility was attempted on non supported HW",
}
