#include "cuda/driver.h"

#include <cuda_runtime_api.h>

#include <mutex>
#include <unordered_map>

#include "base/error.h"
#include "base/report.h"
#include "cuda/nvidia/first_gpu.h"

namespace strop::cuda {
namespace {

constexpr int kLeastCapability = 80;
constexpr std::size_t kLargeMemory = std::size_t{20} << 30;

void check(cudaError_t status, std::string_view action, std::string_view subject = "") {
  if (status == cudaSuccess) return;
  // Clears the error, unless it has ruined the context.
  cudaGetLastError();
  fail("CUDA could not {}{}: {} ({})", action, subject, cudaGetErrorString(status), cudaGetErrorName(status));
}

cudaStream_t as_stream(void* handle) { return static_cast<cudaStream_t>(handle); }
cudaEvent_t as_event(void* handle) { return static_cast<cudaEvent_t>(handle); }

cudaMemcpyKind kind_of(Direction direction) {
  switch (direction) {
    case Direction::kToDevice:
      return cudaMemcpyHostToDevice;
    case Direction::kToHost:
      return cudaMemcpyDeviceToHost;
    default:
      return cudaMemcpyDeviceToDevice;
  }
}

// A kernel has to ask for more than 48 KiB. Its allowance never shrinks, because a graph may rely on it.
void allow_shared_bytes(const KernelCall& call, std::size_t bytes) {
  static std::mutex mutex;
  static std::unordered_map<const void*, std::size_t> allowed;
  const std::lock_guard lock(mutex);
  if (bytes <= allowed[call.kernel]) return;
  check(cudaFuncSetAttribute(call.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
        "give shared memory to the kernel ", call.name);
  allowed[call.kernel] = bytes;
}

// Only code that was compiled for Hopper has the instruction that waits. In a graph, no kernel starts before the last
// step's advance has ended, which a stream would not promise.
bool may_start_early(const KernelCall& call, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &capture), "launch the kernel ", call.name);
  if (capture != cudaStreamCaptureStatusActive) return false;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, call.kernel), "load the kernel ", call.name);
  return attributes.ptxVersion >= 90;
}

class NvidiaDriver final : public CudaDriver {
 public:
  NvidiaDriver(const cudaDeviceProp& properties, int version)
      : info_{.device = Device::kCuda,
              .name = properties.name,
              .isa = fmt::format("sm_{}{}", properties.major, properties.minor),
              .driver = fmt::format("{}.{}", version / 1000, version / 10 % 100),
              .multiprocessors = properties.multiProcessorCount,
              .memory_bytes = properties.totalGlobalMem,
              .largest_allocation = properties.totalGlobalMem,
              .cache_bytes = static_cast<std::size_t>(properties.l2CacheSize),
              // A tile has 128 rows, so fewer would leave most multiprocessors without one. A small GPU has no room
              // for the values of so many.
              .chunk_rows = properties.totalGlobalMem >= kLargeMemory ? 2048 : 512},
        shared_bytes_(properties.sharedMemPerBlockOptin) {}

  const DeviceInfo& info() const override { return info_; }
  const Kernels& kernels() const override { return kernel_table(); }
  std::size_t shared_bytes() const override { return shared_bytes_; }

  void describe(Report& machine) const override {
    machine.add("multiprocessors", "multiprocessors", info_.multiprocessors)
        .add("gpu_l2_bytes", "its L2 cache", {info_.cache_bytes, Unit::kBytes});
  }

  void* allocate(Place place, std::size_t bytes) override {
    const OnFirstGpu on_first_gpu;
    void* data = nullptr;
    const cudaError_t status = place == Place::kDevice ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocate memory");
    return data;
  }

  // A destructor cannot report a failure. One that matters ruins the context, and the next call reports it.
  void release(Place place, void* data) override {
    const OnFirstGpu on_first_gpu;
    place == Place::kDevice ? cudaFree(data) : cudaFreeHost(data);
  }

  std::size_t free_bytes() override {
    const OnFirstGpu on_first_gpu;
    std::size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "measure free memory");
    return free;
  }

  Handle make_stream() override {
    const OnFirstGpu on_first_gpu;
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return {stream, [](void* handle) {
              cudaStreamSynchronize(as_stream(handle));
              cudaStreamDestroy(as_stream(handle));
            }};
  }

  void synchronize_stream(void* stream) override { check(cudaStreamSynchronize(as_stream(stream)), "finish its work"); }

  void copy(void* stream, const Copy& copy) override {
    const OnFirstGpu on_first_gpu;
    const cudaMemcpyKind kind = kind_of(copy.direction);
    check(copy.rows == 1 ? cudaMemcpyAsync(copy.to, copy.from, copy.bytes, kind, as_stream(stream))
                         : cudaMemcpy2DAsync(copy.to, copy.to_stride, copy.from, copy.from_stride, copy.bytes,
                                             copy.rows, kind, as_stream(stream)),
          "copy memory");
  }

  void fill(void* stream, void* device, unsigned char byte, std::size_t bytes) override {
    const OnFirstGpu on_first_gpu;
    check(cudaMemsetAsync(device, byte, bytes, as_stream(stream)), "fill memory");
  }

  void launch(void* stream, const KernelCall& call, const LaunchShape& shape) override {
    const OnFirstGpu on_first_gpu;
    const auto& [grid, block, shared, starts_early] = shape;
    if (shared > 0) allow_shared_bytes(call, shared);
    cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{.gridDim = dim3(grid.x, grid.y, grid.z),
                                    .blockDim = dim3(block.x, block.y, block.z),
                                    .dynamicSmemBytes = shared,
                                    .stream = as_stream(stream),
                                    .attrs = &early,
                                    .numAttrs = starts_early && may_start_early(call, as_stream(stream)) ? 1U : 0U};
    void* arguments[] = {const_cast<void*>(call.argument)};
    check(cudaLaunchKernelExC(&config, call.kernel, arguments), "launch the kernel ", call.name);
  }

  Handle make_event() override {
    const OnFirstGpu on_first_gpu;
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "create an event");
    return {event, [](void* handle) { cudaEventDestroy(as_event(handle)); }};
  }

  void record_event(void* stream, void* event) override {
    const OnFirstGpu on_first_gpu;
    check(cudaEventRecord(as_event(event), as_stream(stream)), "record an event");
  }

  void wait_for_event(void* stream, void* event) override {
    const OnFirstGpu on_first_gpu;
    check(cudaStreamWaitEvent(as_stream(stream), as_event(event), 0), "wait for an event");
  }

  void synchronize_event(void* event) override { check(cudaEventSynchronize(as_event(event)), "finish its work"); }

  double seconds_between(void* start, void* end) override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, as_event(start), as_event(end)), "time two events");
    return milliseconds * 1e-3;
  }

  // In this mode other threads may go on allocating.
  void begin_capture(void* stream) override {
    const OnFirstGpu on_first_gpu;
    check(cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeThreadLocal), "begin a capture");
  }

  Handle end_capture(void* stream) override {
    const OnFirstGpu on_first_gpu;
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(as_stream(stream), &graph), "end a capture");
    cudaGraphExec_t executable = nullptr;
    const cudaError_t status = cudaGraphInstantiateWithFlags(&executable, graph, 0);
    cudaGraphDestroy(graph);
    check(status, "prepare a graph");
    return {executable, [](void* handle) { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(handle)); }};
  }

  void replay(void* stream, void* recording) override {
    const OnFirstGpu on_first_gpu;
    check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(recording), as_stream(stream)), "launch a graph");
  }

 private:
  DeviceInfo info_;
  std::size_t shared_bytes_;
};

}  // namespace

std::unique_ptr<Driver> open_driver() {
  int version = 0, count = 0;
  check(cudaDriverGetVersion(&version), "read the driver's version");
  if (version == 0) fail("no NVIDIA driver is installed");
  const cudaError_t counted = cudaGetDeviceCount(&count);
  if (counted == cudaErrorInsufficientDriver) {
    fail("the NVIDIA driver supports CUDA {}.{}, and this build needs {}; update the driver", version / 1000,
         version % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (counted == cudaErrorNoDevice) fail("the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES");
  check(counted, "count the GPUs");

  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "describe the GPU");
  const int capability = properties.major * 10 + properties.minor;
  if (capability < kLeastCapability) {
    fail("the {} has compute capability {}.{}, and Strop needs 8.0 or later", properties.name, properties.major,
         properties.minor);
  }
  check(cudaInitDevice(0, 0, 0), "open the GPU");
  return std::make_unique<NvidiaDriver>(properties, version);
}

}  // namespace strop::cuda
