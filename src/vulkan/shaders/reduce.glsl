// Defines a function that joins one value of each thread, in a fixed order. Every thread calls it, and all get the same
// bits. It is also a barrier.
const int kReducers = 8;

#define DEFINE_REDUCTION(name, Type, join)                                                  \
  shared Type name##_values[kThreads];                                                      \
  shared Type name##_parts[kReducers];                                                      \
  Type name(Type value) {                                                                   \
    name##_values[THREAD] = value;                                                          \
    barrier();                                                                              \
    if (THREAD < kReducers) {                                                               \
      for (int i = THREAD + kReducers; i < kThreads; i += kReducers)                        \
        value = join(value, name##_values[i]);                                              \
      name##_parts[THREAD] = value;                                                         \
    }                                                                                       \
    barrier();                                                                              \
    value = name##_parts[0];                                                                \
    for (int i = 1; i < kReducers; ++i) value = join(value, name##_parts[i]);               \
    return value;                                                                           \
  }

float plus(float x, float y) { return x + y; }
DEFINE_REDUCTION(sum_of_all, float, plus)
