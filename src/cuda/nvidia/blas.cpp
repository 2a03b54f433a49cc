#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <vector>

#include "base/error.h"
#include "cuda/blas.h"
#include "cuda/nvidia/first_gpu.h"

namespace strop::cuda {
namespace {

// The toolkit's, and those of NVIDIA's Python packages, if Strop was installed beside them as site-packages/strop.
std::vector<std::filesystem::path> library_folders() {
  std::vector<std::filesystem::path> folders{"/usr/local/cuda/lib64"};
  Dl_info self{};
  if (::dladdr(reinterpret_cast<void*>(&library_folders), &self) == 0) return folders;
  std::error_code ignored;
  for (const char* file : {self.dli_fname, "/proc/self/exe"}) {
    const std::filesystem::path folder = std::filesystem::canonical(file, ignored).parent_path();
    for (const char* packages : {"../nvidia", "../../nvidia"}) {
      if (folder.empty()) continue;
      for (const auto& package : std::filesystem::directory_iterator(folder / packages, ignored))
        folders.push_back(package.path() / "lib");
    }
  }
  return folders;
}

// Linking the library would keep Strop from starting where it is missing.
void* open_cublas() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  if (void* library = ::dlopen(name.c_str(), RTLD_NOW)) return library;
  const std::string reason = ::dlerror();
  for (const std::filesystem::path& folder : library_folders()) {
    if (void* library = ::dlopen((folder / name).c_str(), RTLD_NOW)) return library;
  }
  fail("cuBLASLt cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH", reason);
}

struct Cublas {
  void* library = open_cublas();

  void* find(const char* name) const {
    void* function = ::dlsym(library, name);
    if (function == nullptr) fail("cuBLASLt has no function {}; install a later version", name);
    return function;
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define STROP_LOAD(name) decltype(&cublasLt##name) name = reinterpret_cast<decltype(name)>(find("cublasLt" #name))
  STROP_LOAD(GetVersion);
  STROP_LOAD(GetStatusString);
  STROP_LOAD(Create);
  STROP_LOAD(Destroy);
  STROP_LOAD(MatmulDescCreate);
  STROP_LOAD(MatmulDescDestroy);
  STROP_LOAD(MatrixLayoutCreate);
  STROP_LOAD(MatrixLayoutDestroy);
  STROP_LOAD(MatmulPreferenceCreate);
  STROP_LOAD(MatmulPreferenceDestroy);
  STROP_LOAD(MatmulPreferenceSetAttribute);
  STROP_LOAD(MatmulAlgoGetHeuristic);
  STROP_LOAD(Matmul);
#undef STROP_LOAD
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

void check_blas(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt could not {}: {}", action, cublas().GetStatusString(status));
}

template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

template <class Pointer, class Create, class... Arguments>
Owned<Pointer> create(Create make, cublasStatus_t (*destroy)(Pointer), Arguments... arguments) {
  Pointer object = nullptr;
  check_blas(make(&object, arguments...), "set itself up");
  return {object, destroy};
}

Owned<cublasLtMatrixLayout_t> column_major(std::size_t rows, std::size_t columns, std::size_t leading) {
  return create(cublas().MatrixLayoutCreate, cublas().MatrixLayoutDestroy, CUDA_R_32F, rows, columns,
                static_cast<std::int64_t>(leading));
}

// Unless it is told otherwise, the heuristic assumes 256 bytes.
std::uint32_t alignment_of(const float* data, std::size_t leading) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(data) | leading * sizeof(float) | 256;
  return static_cast<std::uint32_t>(bits & (~bits + 1));
}

struct BlasPlan {
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, c;
  cublasLtMatmulAlgo_t algorithm;
};

class BlasContext {
 public:
  BlasContext(void* workspace, std::size_t workspace_bytes)
      : workspace_(workspace), workspace_bytes_(workspace_bytes) {}

  void multiply(cudaStream_t stream, const Sgemm& call) {
    const BlasPlan& plan = plan_for(call);
    const float alpha = 1, beta = 0;
    check_blas(cublas().Matmul(handle_.get(), plan.operation.get(), &alpha, call.a, plan.a.get(), call.b, plan.b.get(),
                               &beta, call.c, plan.c.get(), call.c, plan.c.get(), &plan.algorithm, workspace_,
                               workspace_bytes_, stream),
               "multiply");
  }

 private:
  const BlasPlan& plan_for(const Sgemm& call) {
    const std::array<std::size_t, 9> key{call.m,
                                         call.n,
                                         call.k,
                                         call.lda,
                                         call.ldb,
                                         call.ldc,
                                         alignment_of(call.a, call.lda),
                                         alignment_of(call.b, call.ldb),
                                         alignment_of(call.c, call.ldc)};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    constexpr std::size_t kMostPlans = 4096;
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_.emplace(key, make_plan(call)).first->second;
  }

  BlasPlan make_plan(const Sgemm& call) const {
    const Cublas& lt = cublas();
    // TF32 would be CUBLAS_COMPUTE_32F_FAST_TF32.
    BlasPlan plan{create(lt.MatmulDescCreate, lt.MatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                  column_major(call.m, call.k, call.lda), column_major(call.k, call.n, call.ldb),
                  column_major(call.m, call.n, call.ldc)};

    const auto preference = create(lt.MatmulPreferenceCreate, lt.MatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(lt.MatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value),
                 "describe a product");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_bytes_});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call.a, call.lda));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call.b, call.ldb));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call.c, call.ldc));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(call.c, call.ldc));

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    check_blas(lt.MatmulAlgoGetHeuristic(handle_.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.c.get(),
                                         plan.c.get(), preference.get(), 1, &best, &found),
               "choose an algorithm");
    if (found == 0) fail("cuBLASLt has no algorithm for a product of {}x{}x{}", call.n, call.m, call.k);
    plan.algorithm = best.algo;
    return plan;
  }

  void* workspace_;
  std::size_t workspace_bytes_;
  Owned<cublasLtHandle_t> handle_ = create(cublas().Create, cublas().Destroy);
  std::map<std::array<std::size_t, 9>, BlasPlan> plans_;
};

}  // namespace

std::string blas_version() {
  const std::size_t version = cublas().GetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Handle make_blas(void* workspace, std::size_t workspace_bytes) {
  const OnFirstGpu on_first_gpu;
  return {new BlasContext(workspace, workspace_bytes), [](void* blas) { delete static_cast<BlasContext*>(blas); }};
}

void sgemm(void* stream, void* blas, const Sgemm& call) {
  const OnFirstGpu on_first_gpu;
  static_cast<BlasContext*>(blas)->multiply(static_cast<cudaStream_t>(stream), call);
}

}  // namespace strop::cuda
