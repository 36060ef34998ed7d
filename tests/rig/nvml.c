/* A double of libnvidia-ml.so.1, for the real nvidia-ml-py to load.
 *
 * Every call reads the file named by NVML_DOUBLE_CARDS, which gpus.py replaces atomically. So a
 * test can change the cards under a running process, and threads share nothing but a counter.
 * The file is one `Driver` followed by its `Device`s; gpus.py mirrors both layouts.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    GPU_IS_LOST = 15,
    LIB_RM_VERSION_MISMATCH = 18,
    ARGUMENT_VERSION_MISMATCH = 25,
};
enum { MAX_DEVICES = 64, MAX_PROCESSES = 8, MAX_MIG_SLICES = 7, TEXT_SIZE = 96 };
enum { P2P_INDEX_NVLINK = 2, P2P_OK = 0, P2P_NOT_SUPPORTED = 5 };
enum { TOPOLOGY_SWITCH = 10, TOPOLOGY_NUMA_NODE = 40, TOPOLOGY_SYSTEM = 50 };
enum { MEMORY_V2 = 0x02000028 };

/* NVML's own structures. */
typedef struct { uint64_t total, free, used; } Memory;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } MemoryV2;
typedef struct { unsigned pid; uint64_t used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned gpu, memory; } Utilization;

/* A device's serial, not its position, so that a handle survives the removal of another card. */
typedef uintptr_t Handle;

typedef struct {
    uint32_t count;
    struct { uint32_t pid; uint64_t used; } entries[MAX_PROCESSES];
} ProcessList;

typedef struct {
    char uuid[TEXT_SIZE], name[TEXT_SIZE];
    uint64_t total, reserved, used;
    uint32_t serial, parent; /* parent is 0 unless this is a MIG slice */
    uint32_t error, major, minor, compute_mode, utilization;
    uint32_t supports_mig, mig_enabled, mig_slot;
    uint32_t supports_memory, supports_memory_v2, supports_processes;
    uint32_t nvlink_group, pcie_switch, numa_node; /* group and switch 0: none */
    ProcessList compute, graphics;
} Device;

typedef struct {
    char version[TEXT_SIZE];
    uint32_t init_error, call_error;
} Driver;

typedef struct {
    Driver driver;
    Device devices[MAX_DEVICES];
    size_t count;
} Machine;

static atomic_int open_sessions;

#define TRY(call) do { int status = (call); if (status != SUCCESS) return status; } while (0)
#define EACH_DEVICE(device, machine) \
    for (Device *device = (machine).devices; device < (machine).devices + (machine).count; device++)

static int read_cards_file(Machine *machine) {
    const char *path = getenv("NVML_DOUBLE_CARDS");
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) return DRIVER_NOT_LOADED;
    ssize_t size = read(fd, machine, sizeof machine->driver + sizeof machine->devices);
    close(fd);
    if (size < (ssize_t)sizeof(Driver) || (size - sizeof(Driver)) % sizeof(Device))
        return LIB_RM_VERSION_MISMATCH;
    machine->count = (size - sizeof(Driver)) / sizeof(Device);
    return SUCCESS;
}

static int load_machine(Machine *machine) {
    if (open_sessions <= 0) return UNINITIALIZED;
    TRY(read_cards_file(machine));
    return machine->driver.call_error;
}

static int load_device(Handle handle, Device *found) {
    Machine machine;
    TRY(load_machine(&machine));
    EACH_DEVICE(device, machine) {
        if (device->serial != handle) continue;
        *found = *device;
        return device->error;
    }
    return handle ? GPU_IS_LOST : INVALID_ARGUMENT;
}

/* For the questions that only a whole card answers, and a MIG slice does not. */
static int load_card(Handle handle, Device *found) {
    TRY(load_device(handle, found));
    return found->parent ? INVALID_ARGUMENT : SUCCESS;
}

static int give_handle(const Device *device, Handle *handle) {
    TRY(device->error);
    *handle = device->serial;
    return SUCCESS;
}

static int give_text(const char *text, char *buffer, unsigned size) {
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

/* The library */

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    Machine machine;
    TRY(read_cards_file(&machine));
    TRY(machine.driver.init_error);
    open_sessions++;
    return SUCCESS;
}

int nvmlShutdown(void) {
    if (open_sessions <= 0) return UNINITIALIZED;
    open_sessions--;
    return SUCCESS;
}

const char *nvmlErrorString(int status) {
    switch (status) {
    case SUCCESS: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case NO_PERMISSION: return "Insufficient Permissions";
    case NOT_FOUND: return "Not Found";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case GPU_IS_LOST: return "GPU is lost";
    case LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
    case ARGUMENT_VERSION_MISMATCH: return "Argument version mismatch";
    default: return "Unknown Error";
    }
}

int nvmlSystemGetDriverVersion(char *buffer, unsigned size) {
    Machine machine;
    TRY(load_machine(&machine));
    return give_text(machine.driver.version, buffer, size);
}

int nvmlSystemGetCudaDriverVersion(int *version) {
    Machine machine;
    TRY(load_machine(&machine));
    *version = 12080; /* CUDA 12.8, as for the driver version in gpus.py */
    return SUCCESS;
}

/* Finding devices */

int nvmlDeviceGetCount_v2(unsigned *count) {
    Machine machine;
    TRY(load_machine(&machine));
    *count = 0;
    EACH_DEVICE(device, machine) *count += !device->parent;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
    Machine machine;
    TRY(load_machine(&machine));
    EACH_DEVICE(device, machine)
        if (!device->parent && index-- == 0) return give_handle(device, handle);
    return INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Handle *handle) {
    Machine machine;
    TRY(load_machine(&machine));
    EACH_DEVICE(device, machine)
        if (strcmp(device->uuid, uuid) == 0) return give_handle(device, handle);
    return NOT_FOUND;
}

/* What a device is */

int nvmlDeviceGetUUID(Handle handle, char *buffer, unsigned size) {
    Device device;
    TRY(load_device(handle, &device));
    return give_text(device.uuid, buffer, size);
}

int nvmlDeviceGetName(Handle handle, char *buffer, unsigned size) {
    Device device;
    TRY(load_device(handle, &device));
    return give_text(device.name, buffer, size);
}

int nvmlDeviceGetCudaComputeCapability(Handle handle, int *major, int *minor) {
    Device card;
    TRY(load_card(handle, &card));
    *major = card.major;
    *minor = card.minor;
    return SUCCESS;
}

int nvmlDeviceGetComputeMode(Handle handle, unsigned *mode) {
    Device card;
    TRY(load_card(handle, &card));
    *mode = card.compute_mode;
    return SUCCESS;
}

/* What a device is doing */

static int load_memory(Handle handle, Device *device) {
    TRY(load_device(handle, device));
    if (device->mig_enabled) return NO_PERMISSION; /* a MIG parent answers only the privileged */
    return device->supports_memory ? SUCCESS : NOT_SUPPORTED;
}

static uint64_t free_bytes(const Device *device) {
    uint64_t taken = device->reserved + device->used;
    return taken < device->total ? device->total - taken : 0;
}

int nvmlDeviceGetMemoryInfo(Handle handle, Memory *memory) {
    Device device;
    TRY(load_memory(handle, &device));
    *memory = (Memory){device.total, free_bytes(&device), device.reserved + device.used};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Handle handle, MemoryV2 *memory) {
    Device device;
    TRY(load_memory(handle, &device));
    if (!device.supports_memory_v2) return NOT_SUPPORTED;
    if (memory->version != MEMORY_V2) return ARGUMENT_VERSION_MISMATCH;
    *memory = (MemoryV2){MEMORY_V2, device.total, device.reserved, free_bytes(&device), device.used};
    return SUCCESS;
}

static int give_processes(const ProcessList *list, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = list->count;
    if (room < list->count) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < list->count; i++)
        processes[i] = (Process){list->entries[i].pid, list->entries[i].used, ~0u, ~0u};
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned *count, Process *processes) {
    Device device;
    TRY(load_device(handle, &device));
    if (!device.supports_processes) return NOT_SUPPORTED;
    return give_processes(&device.compute, count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle handle, unsigned *count, Process *processes) {
    Device device;
    TRY(load_device(handle, &device));
    if (!device.supports_processes) return NOT_SUPPORTED;
    return give_processes(&device.graphics, count, processes);
}

int nvmlDeviceGetUtilizationRates(Handle handle, Utilization *rates) {
    Device card;
    TRY(load_card(handle, &card));
    if (card.mig_enabled) return NOT_SUPPORTED;
    *rates = (Utilization){card.utilization, 0};
    return SUCCESS;
}

/* MIG */

int nvmlDeviceGetMigMode(Handle handle, unsigned *current, unsigned *pending) {
    Device card;
    TRY(load_card(handle, &card));
    if (!card.supports_mig) return NOT_SUPPORTED;
    *current = *pending = card.mig_enabled;
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *count) {
    Device card;
    TRY(load_card(handle, &card));
    *count = card.supports_mig ? MAX_MIG_SLICES : 0;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle parent, unsigned slot, Handle *handle) {
    Device card;
    TRY(load_card(parent, &card));
    if (!card.supports_mig) return NOT_SUPPORTED;
    if (slot >= MAX_MIG_SLICES) return INVALID_ARGUMENT;
    Machine machine;
    TRY(load_machine(&machine));
    EACH_DEVICE(device, machine)
        if (device->parent == parent && device->mig_slot == slot) return give_handle(device, handle);
    return NOT_FOUND;
}

/* Pairs of cards */

int nvmlDeviceGetP2PStatus(Handle first, Handle second, unsigned index, unsigned *p2p) {
    Device a, b;
    TRY(load_card(first, &a));
    TRY(load_card(second, &b));
    int linked = a.nvlink_group && a.nvlink_group == b.nvlink_group;
    *p2p = index != P2P_INDEX_NVLINK || linked ? P2P_OK : P2P_NOT_SUPPORTED;
    return SUCCESS;
}

int nvmlDeviceGetTopologyCommonAncestor(Handle first, Handle second, unsigned *level) {
    Device a, b;
    TRY(load_card(first, &a));
    TRY(load_card(second, &b));
    if (a.pcie_switch && a.pcie_switch == b.pcie_switch) *level = TOPOLOGY_SWITCH;
    else *level = a.numa_node == b.numa_node ? TOPOLOGY_NUMA_NODE : TOPOLOGY_SYSTEM;
    return SUCCESS;
}
