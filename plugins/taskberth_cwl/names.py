"""The full names of the extensions that this plugin reads."""

FALLBACK = "https://taskberth.invalid/cwl#ResourceFallback"
CUDA = "http://commonwl.org/cwltool#CUDARequirement"
MPI = "http://commonwl.org/cwltool#MPIRequirement"
SECRETS = "http://commonwl.org/cwltool#Secrets"
SHM_SIZE = "http://commonwl.org/cwltool#ShmSize"
OUT_OF_MEMORY_RETRY = "http://arvados.org/cwl#OutOfMemoryRetry"
RETRY_ON_5XX = "omicsRetryOn5xx"  # a field that HealthOmics adds to ResourceRequirement
