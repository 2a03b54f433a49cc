#include "cpu/vendor.h"

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/platform.h"
#include "measure/timing.h"

namespace strop::tune {
namespace {

// The wheels of SciPy and NumPy rename OpenBLAS's functions. The suffix means 64-bit sizes.
struct Naming {
  const char* prefix;
  const char* suffix;
};
constexpr Naming kNamings[] = {{"", ""}, {"scipy_", ""}, {"", "64_"}, {"scipy_", "64_"}};

struct Library {
  void* handle;
  Naming naming;

  template <class Function>
  Function* find(const char* name) const {
    const std::string symbol = fmt::format("{}{}{}", naming.prefix, name, naming.suffix);
    return reinterpret_cast<Function*>(::dlsym(handle, symbol.c_str()));
  }

  template <class Size>
  std::function<void(const cpu::Gemm&)> sgemm() const {
    constexpr int kRowMajor = 101;
    constexpr int kNoTranspose = 111;
    auto* call =
        find<void(int, int, int, Size, Size, Size, float, const float*, Size, const float*, Size, float, float*, Size)>(
            "cblas_sgemm");
    return [call](const cpu::Gemm& g) {
      call(kRowMajor, kNoTranspose, kNoTranspose, g.rows, g.columns, g.depth, 1, g.a, static_cast<Size>(g.a_stride),
           g.b, static_cast<Size>(g.b_stride), 0, g.c, static_cast<Size>(g.c_stride));
    };
  }

  // Column-major, so it computes the transposed product. PyTorch exports no other entry to its MKL.
  std::function<void(const cpu::Gemm&)> fortran_sgemm() const {
    using Size = const int*;
    using Floats = const float*;
    auto* call = find<void(const char*, const char*, Size, Size, Size, Floats, Floats, Size, Floats, Size, Floats,
                           float*, Size, std::size_t, std::size_t)>("sgemm_");
    return [call](const cpu::Gemm& g) {
      const int strides[] = {static_cast<int>(g.a_stride), static_cast<int>(g.b_stride), static_cast<int>(g.c_stride)};
      const float one = 1;
      const float zero = 0;
      call("N", "N", &g.columns, &g.rows, &g.depth, &one, g.b, &strides[1], g.a, &strides[0], &zero, g.c, &strides[2],
           1, 1);
    };
  }

  bool set_threads(int threads) const {
    bool found = false;
    const auto call = [&](auto* setter) {
      if (setter != nullptr) setter(threads);
      found = found || setter != nullptr;
    };
    call(find<void(int)>("openblas_set_num_threads"));
    call(find<void(int)>("MKL_Set_Num_Threads"));
    call(find<int(int)>("MKL_Set_Num_Threads_Local"));
    call(find<void(int)>("omp_set_num_threads"));
    call(find<void(std::int64_t)>("bli_thread_set_num_threads"));
    return found;
  }

  std::optional<std::string> version() const {
    if (auto* openblas = find<const char*()>("openblas_get_config")) return openblas();
    if (auto* blis = find<const char*()>("bli_info_get_version_str")) return std::string("BLIS ") + blis();
    auto* mkl = find<void(char*, int)>("MKL_Get_Version_String");
    if (mkl == nullptr) return std::nullopt;
    char text[256]{};
    mkl(text, sizeof text - 1);
    return text;
  }
};

std::optional<Vendor> vendor_in(void* handle, int threads) {
  const auto describe = [&](const Library& library, const char* entry,
                            const std::function<void(const cpu::Gemm&)>& multiply) -> std::optional<Vendor> {
    Dl_info where{};
    const void* address = library.find<void>(entry);
    if (address == nullptr || ::dladdr(address, &where) == 0) return std::nullopt;
    const bool threads_set = library.set_threads(threads);
    return Vendor{where.dli_fname, library.version(), threads_set, multiply};
  };
  for (const Naming naming : kNamings) {
    const Library library{handle, naming};
    const auto multiply = *naming.suffix == '\0' ? library.sgemm<int>() : library.sgemm<std::int64_t>();
    if (auto vendor = describe(library, "cblas_sgemm", multiply)) return vendor;
  }
  const Library library{handle, kNamings[0]};
  return describe(library, "sgemm_", library.fortran_sgemm());
}

}  // namespace

std::optional<Vendor> load_vendor(const std::optional<std::string>& path, int threads) {
  // Libraries size their pools while they load.
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"}) {
    ::setenv(name, std::to_string(threads).c_str(), 1);
  }
  if (!path) {
    for (const char* name : platform::blas_libraries()) {
      void* handle = ::dlopen(name, RTLD_NOW | RTLD_LOCAL);
      if (auto vendor = handle == nullptr ? std::nullopt : vendor_in(handle, threads)) return vendor;
    }
    return std::nullopt;
  }
  // dlopen looks for a bare name among the system's libraries only.
  std::error_code ignored;
  const std::string file = std::filesystem::exists(*path, ignored) ? std::filesystem::absolute(*path).string() : *path;
  void* handle = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail("{}: cannot load it ({}). Give the path of a CBLAS library", *path, ::dlerror());
  auto vendor = vendor_in(handle, threads);
  if (!vendor) fail("{}: it has no cblas_sgemm. Give the path of a CBLAS library, such as libopenblas.so", *path);
  return vendor;
}

void wait_for_idle_threads() {
  constexpr double kLongestWait = 5;
  for (const double start = now_seconds(); platform::running_threads() > 1;) {
    if (now_seconds() - start > kLongestWait) {
      fail("threads were still spinning {} s after the last call. Unset OMP_WAIT_POLICY and KMP_BLOCKTIME",
           kLongestWait);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace strop::tune
