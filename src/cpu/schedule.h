#pragma once

#include "cpu/kernels.h"
#include "weights/matrix.h"

namespace strop::cpu {

/// Which side of the output is shared out among the threads. kNone keeps a GEMM on the calling thread; inside a
/// program, where the threads are running anyway, it acts as kColumns.
enum class Split { kColumns, kRows, kNone };

/// How a matmul is cut up. No choice here changes a bit of the result.
struct Schedule {
  Tile tile;
  int block_rows;     ///< a task is block_rows x block_columns outputs
  int block_columns;  ///< a multiple of 16
  int block_depth;    ///< a multiple of 32, which integer weights round up to whole spans
  bool unpack;        ///< copy each block of weights to the kernel's own layout first
  Split split = Split::kColumns;
};

/// The tasks of one product, numbered so that a thread's contiguous share follows the schedule's split.
class TaskGrid {
 public:
  struct Task {
    int row;
    int rows;
    int column;
    int columns;
  };

  TaskGrid() = default;
  TaskGrid(const Schedule& schedule, int rows, int columns);

  int size() const { return row_blocks_ * column_blocks_; }
  Task operator[](int index) const;

 private:
  Schedule schedule_{};
  int rows_ = 0;
  int columns_ = 0;
  int row_blocks_ = 0;
  int column_blocks_ = 0;
};

/// For `rows` inputs against packed weights that come from main memory.
Schedule default_schedule(const MatrixLayout& weights, int rows, int threads);

/// For a row-major f32 product, from the shape and the cache sizes. The sizes are at least 1.
Schedule default_gemm_schedule(int rows, int columns, int depth, int threads);

/// What multiply_block needs.
std::size_t scratch_bytes(const Schedule& schedule);

/// Runs one task's product, a block of the depth at a time.
void multiply_block(const Kernels& kernels, WeightFormat format, Product product, const Schedule& schedule,
                    std::byte* scratch);

}  // namespace strop::cpu
