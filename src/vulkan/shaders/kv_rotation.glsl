// The rotation of a coded part of kVectors heads, whose floats VECTOR(index, dimension) names in shared memory. Every
// thread calls it after a barrier, and it ends in one.
void rotate_part(KvShape shape, int first, int size, bool back) {
  const int log_run = findMSB(size);
  const int run_size = 1 << log_run;
  const int passes = size == 0 ? 0 : run_size == size ? 1 : 2;
  const float factor = inversesqrt(float(run_size));
  ROLLED for (int pass = 0; pass < passes; ++pass) {
    const int start = first + ((back ? passes - 1 - pass : pass) == 0 ? 0 : size - run_size);
    // One step changes the signs, before the others or after them.
    ROLLED for (int stage = back ? 0 : -1; stage < (back ? log_run + 1 : log_run); ++stage) {
      const bool signs = stage < 0 || stage == log_run;
      const int log_tasks = signs ? log_run : log_run - 1;
      for (int task = THREAD; task < kVectors << log_tasks; task += kThreads) {
        const int index = task >> log_tasks;
        const int i = task & (1 << log_tasks) - 1;
        if (signs) {
          VECTOR(index, start + i) *= factor * float_at(shape.tables, i & kKvSigns - 1);
        } else {
          const int low = start + 2 * i - (i & (1 << stage) - 1);
          const float x = VECTOR(index, low), y = VECTOR(index, low + (1 << stage));
          VECTOR(index, low) = x + y;
          VECTOR(index, low + (1 << stage)) = x - y;
        }
      }
      barrier();
    }
  }
}
