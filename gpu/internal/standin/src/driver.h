// The driver API over the fibers. It is stricter than NVIDIA's: work waits for a
// synchronisation, memory starts as NaN and ends at an unmapped page, copies need
// page-locked memory, and there is no default stream.

#include <unistd.h>

#include <mutex>
#include <set>

namespace emu {

typedef std::vector<std::function<int()>> Work;

struct Stream {
    Work queued, captured;
    bool capturing, spoiled;
};

struct Allocation {
    char *mapping;
    size_t mapped, bytes;
};

typedef std::map<uintptr_t, Allocation> Allocations;

static std::mutex mutex;
static Allocations device_memory, host_memory;
static std::set<Stream *> streams;
static std::set<Work *> graphs;
static std::string module_text;
static bool initialised;
static int sticky;
static thread_local bool has_context;
static thread_local Stream *capture;

// Tests read and write these through standinSet and standinGet. STANDIN_name in the
// environment sets one at the start. For a kernel's name, standinGet counts its runs.
static std::map<std::string, long> settings = {
    // The machine.
    {"memory", 512 << 20}, {"version", 12000}, {"major", 8}, {"cards", 1}, {"init_error", 0}, {"module_error", 0},
    {"integrated", 0}, {"cached", 0}, {"compile_ms", 0},
    // After this many successes, a kind of call returns fail_code: once, or for good.
    {"fail_alloc", -1}, {"fail_pin", -1}, {"fail_launch", -1}, {"fail_graph", -1}, {"fail_work", -1},
    {"fail_code", 0}, {"fail_for_good", 0},
    // Counters.
    {"allocated", 0}, {"replays", 0}, {"graphs", 0}, {"downloaded", 0}, {"synchronisations", 0},
};

static int injected(const char *name) {
    long &left = settings[name];
    if (left < 0 || left-- > 0) return 0;
    if (settings["fail_for_good"]) left = 0;
    return settings["fail_code"];
}

static bool holds(const Allocations &all, uintptr_t p, size_t bytes) {
    auto next = all.upper_bound(p);
    return next != all.begin() && p + bytes <= std::prev(next)->first + std::prev(next)->second.bytes;
}

static uintptr_t allocate(Allocations &all, size_t bytes) {
    size_t padded = (bytes + 15) / 16 * 16, mapped = (padded + GUARD_BYTES - 1) / GUARD_BYTES * GUARD_BYTES + GUARD_BYTES;
    char *mapping = (char *)mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return 0;
    char *guard = mapping + mapped - GUARD_BYTES;
    mprotect(guard, GUARD_BYTES, PROT_NONE);
    if (&all == &device_memory) memset(mapping, 0xff, guard - mapping);
    all[(uintptr_t)guard - padded] = {mapping, mapped, bytes};
    return (uintptr_t)guard - padded;
}

// Queued work is not run first, so any that uses the memory crashes.
static int release(Allocations &all, uintptr_t p) {
    auto found = all.find(p);
    if (found == all.end()) return CUDA_ERROR_INVALID_VALUE;
    munmap(found->second.mapping, found->second.mapped);
    if (&all == &device_memory) settings["allocated"] -= found->second.bytes;
    all.erase(found);
    return 0;
}

enum Need { NOTHING, INIT, CONTEXT, NO_CAPTURE };

template <class F> static CUresult api(Need need, F call) {
    std::lock_guard<std::mutex> lock(mutex);
    if (need >= INIT && !initialised) return (CUresult)CUDA_ERROR_NOT_INITIALIZED;
    if (need >= CONTEXT && !has_context) return (CUresult)CUDA_ERROR_INVALID_CONTEXT;
    if (need >= CONTEXT && sticky) return (CUresult)sticky;
    if (need >= NO_CAPTURE && capture) return capture->spoiled = true, (CUresult)CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return (CUresult)call();
}

template <class F> static CUresult on_stream(Need need, CUstream handle, F call) {
    return api(need, [&]() -> int { return streams.count((Stream *)handle) ? call(*(Stream *)handle) : CUDA_ERROR_INVALID_HANDLE; });
}

// A graph would read host memory again at each replay, so copies are never captured.
static CUresult queue_copy(CUstream handle, Allocations &target, uintptr_t to, Allocations &source, uintptr_t from, size_t bytes) {
    return on_stream(NO_CAPTURE, handle, [&](Stream &s) -> int {
        if (!holds(target, to, bytes) || !holds(source, from, bytes)) return CUDA_ERROR_INVALID_VALUE;
        if (&target == &host_memory) settings["downloaded"] += bytes;
        s.queued.push_back([=] { return memcpy((void *)to, (void *)from, bytes), 0; });
        return 0;
    });
}

// ptx_sizes lists the sizes of an entry's parameters in the loaded PTX.
static bool ptx_sizes(const std::string &name, std::vector<size_t> &sizes) {
    size_t at = module_text.find(".entry " + name + "(");
    if (at == std::string::npos) return false;
    for (size_t end = module_text.find(')', at); (at = module_text.find(".param ", at + 1)) < end;) {
        std::string line = module_text.substr(at, module_text.find('\n', at) - at);
        size_t bracket = line.find('[');
        sizes.push_back(bracket == std::string::npos ? atoi(&line[strlen(".param .u")]) / 8 : atoi(&line[bracket + 1]));
    }
    return true;
}

static int launch(Stream &s, Kernel &k, Index grid, unsigned threads, void **params) {
    bool fits = grid.x && grid.y && grid.z && grid.x < 1u << 31 && grid.y <= 65535 && grid.z <= 65535;
    if (!fits || !threads || threads % 32 || threads > k.max_threads) return CUDA_ERROR_INVALID_VALUE;
    if (int code = injected("fail_launch")) return s.spoiled = s.capturing, code;
    // Each kernel runs forwards and backwards in turn.
    (s.capturing ? s.captured : s.queued).push_back([&k, grid, threads, body = k.bind(params)] {
        int code = injected("fail_work");
        return code ? code : run_grid(grid, threads, ++k.runs % 2, body);
    });
    return 0;
}

static int destroy_graph(void *graph) {
    if (!graphs.erase((Work *)graph)) return CUDA_ERROR_INVALID_VALUE;
    delete (Work *)graph;
    settings["graphs"]--;
    return 0;
}

static Work *new_graph(const Work &work) {
    settings["graphs"]++;
    return *graphs.insert(new Work(work)).first;
}

} // namespace emu

using namespace emu;

#pragma GCC visibility push(default)
extern "C" {

void standinSet(const char *name, long value) {
    api(NOTHING, [&] { return settings.at(name) = value, 0; });
}

long standinGet(const char *name) {
    long value = 0;
    api(NOTHING, [&] { return value = kernels.count(name) ? kernels[name].runs : settings.at(name), 0; });
    return value;
}

// standinWatch gives the bytes that kernels have read from an allocation as vectors,
// since it was first asked about.
long standinWatch(uintptr_t p) {
    std::lock_guard<std::mutex> lock(mutex);
    for (Watch &w : watches)
        if (w.start == p) return w.read;
    watching = true;
    watches.push_back({p, device_memory.at(p).bytes, 0});
    return 0;
}

CUresult cuInit(unsigned flags) {
    return api(NOTHING, [&]() -> int {
        for (auto &[name, value] : settings)
            if (const char *text = getenv(("STANDIN_" + name).c_str())) value = atol(text);
        initialised = !flags && !settings["init_error"];
        return flags ? (int)CUDA_ERROR_INVALID_VALUE : settings["init_error"];
    });
}

CUresult cuDriverGetVersion(int *version) {
    return api(NOTHING, [&] { return *version = settings["version"], 0; });
}

CUresult cuGetErrorName(CUresult, const char **name) {
    return api(NOTHING, [&] { return *name = "CUDA_ERROR_EMULATED", 0; });
}

CUresult cuDeviceGetCount(int *count) {
    return api(INIT, [&] { return *count = settings["cards"], 0; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return api(INIT, [&] { return *device = ordinal, ordinal >= 0 && ordinal < settings["cards"] ? 0 : CUDA_ERROR_INVALID_DEVICE; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
    return api(INIT, [&] { return snprintf(name, length, "stand-in, emulated on the CPU"), 0; });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    return api(INIT, [&]() -> int {
        switch ((int)attribute) {
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 1, 0;
        case CU_DEVICE_ATTRIBUTE_INTEGRATED: return *value = settings["integrated"], 0;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = settings["major"], 0;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, 0;
        }
        return CUDA_ERROR_INVALID_VALUE;
    });
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice) {
    return api(INIT, [&] { return *bytes = settings["memory"], 0; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    return api(INIT, [&] { return *context = (CUcontext)&settings, 0; });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return api(INIT, [&] { return has_context = context == (CUcontext)&settings, has_context ? 0 : CUDA_ERROR_INVALID_CONTEXT; });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *keys, void **values) {
    return api(NO_CAPTURE, [&]() -> int {
        if (count != 2 || (int)keys[0] != CU_JIT_ERROR_LOG_BUFFER || (int)keys[1] != CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            return CUDA_ERROR_INVALID_VALUE;
        if (settings["module_error"]) return snprintf((char *)values[0], (size_t)values[1], "line 1:\nrefused"), settings["module_error"];
        usleep(1000 * settings["compile_ms"]);
        module_text = (const char *)image;
        *module = (CUmodule)&module_text;
        return module_text.find(".target sm_80") == std::string::npos ? CUDA_ERROR_INVALID_PTX : 0;
    });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return api(NO_CAPTURE, [&]() -> int {
        std::vector<size_t> sizes;
        if (module != (CUmodule)&module_text) return CUDA_ERROR_INVALID_HANDLE;
        if (!kernels.count(name) || !ptx_sizes(name, sizes)) return CUDA_ERROR_NOT_FOUND;
        *function = (CUfunction)&kernels[name];
        return sizes == kernels[name].sizes ? 0 : CUDA_ERROR_INVALID_PTX;
    });
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    return api(NO_CAPTURE, [&] { return *total = settings["memory"], *free = *total - settings["allocated"] - settings["cached"], 0; });
}

CUresult cuMemAlloc_v2(CUdeviceptr *p, size_t bytes) {
    return api(NO_CAPTURE, [&]() -> int {
        if (!bytes) return CUDA_ERROR_INVALID_VALUE;
        if (int code = injected("fail_alloc")) return code;
        if (settings["allocated"] + (long)bytes > settings["memory"] || !(*p = allocate(device_memory, bytes)))
            return CUDA_ERROR_OUT_OF_MEMORY;
        return settings["allocated"] += bytes, 0;
    });
}

CUresult cuMemFree_v2(CUdeviceptr p) {
    return api(NO_CAPTURE, [&] { return release(device_memory, p); });
}

CUresult cuMemHostAlloc(void **p, size_t bytes, unsigned flags) {
    return api(NO_CAPTURE, [&]() -> int {
        if (flags) return CUDA_ERROR_INVALID_VALUE;
        if (int code = injected("fail_pin")) return code;
        return (*p = (void *)allocate(host_memory, bytes)) ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
    });
}

CUresult cuMemFreeHost(void *p) {
    return api(NO_CAPTURE, [&] { return release(host_memory, (uintptr_t)p); });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return queue_copy(stream, device_memory, to, host_memory, (uintptr_t)from, bytes);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return queue_copy(stream, host_memory, (uintptr_t)to, device_memory, from, bytes);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return queue_copy(stream, device_memory, to, device_memory, from, bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr p, unsigned char value, size_t bytes, CUstream stream) {
    return on_stream(NO_CAPTURE, stream, [&](Stream &s) -> int {
        if (!holds(device_memory, p, bytes)) return CUDA_ERROR_INVALID_VALUE;
        return s.queued.push_back([=] { return memset((void *)p, value, bytes), 0; }), 0;
    });
}

// All shared memory is static, so ptxas holds it to 48 KiB.
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream stream, void **params, void **extra) {
    return on_stream(CONTEXT, stream, [&](Stream &s) -> int {
        if (threads_y != 1 || threads_z != 1 || shared_bytes || extra) return CUDA_ERROR_INVALID_VALUE;
        return launch(s, *(Kernel *)function, {x, y, z}, threads, params);
    });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return api(NO_CAPTURE, [&]() -> int {
        if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
        return *stream = (CUstream)*streams.insert(new Stream()).first, 0;
    });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return on_stream(NO_CAPTURE, stream, [&](Stream &s) {
        settings["synchronisations"]++;
        for (size_t i = 0; i < s.queued.size() && !sticky; i++) sticky = s.queued[i]();
        return s.queued.clear(), sticky;
    });
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    return on_stream(NO_CAPTURE, stream, [&](Stream &s) { return streams.erase(&s), delete &s, 0; });
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    return on_stream(NO_CAPTURE, stream, [&](Stream &s) -> int {
        if ((int)mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL || s.capturing) return CUDA_ERROR_INVALID_VALUE;
        s.capturing = true, s.spoiled = false, s.captured.clear(), capture = &s;
        return 0;
    });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    return on_stream(CONTEXT, stream, [&](Stream &s) -> int {
        if (capture != &s) return CUDA_ERROR_ILLEGAL_STATE;
        s.capturing = false, capture = nullptr;
        *graph = s.spoiled ? nullptr : (CUgraph)new_graph(s.captured);
        return s.spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0;
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
    return api(NO_CAPTURE, [&]() -> int {
        if (flags || !graphs.count((Work *)graph)) return CUDA_ERROR_INVALID_VALUE;
        if (int code = injected("fail_graph")) return code;
        return *exec = (CUgraphExec)new_graph(*(Work *)graph), 0;
    });
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    return on_stream(NO_CAPTURE, stream, [&](Stream &s) -> int {
        if (!graphs.count((Work *)exec)) return CUDA_ERROR_INVALID_VALUE;
        settings["replays"]++;
        return s.queued.insert(s.queued.end(), ((Work *)exec)->begin(), ((Work *)exec)->end()), 0;
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return api(NO_CAPTURE, [&] { return destroy_graph(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
    return api(NO_CAPTURE, [&] { return destroy_graph(exec); });
}

} // extern "C"
#pragma GCC visibility pop
