// What every shader begins with. It then names its arguments with ARGUMENTS, and defines `run`.
//
// No shader uses a subgroup operation, so none depends on a subgroup's size. Some drivers compile with fast maths, so
// infinity and NaN are only ever made and recognised by their bits.
#ifndef KERNEL_GLSL
#define KERNEL_GLSL
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

#define Address uint64_t
#define ARGUMENTS(Type) layout(set = 0, binding = 0, std430) uniform Arguments { Type a; }
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]

// Specialisation constants 0 and 1 are set for every shader. Its own begin at 2.
layout(constant_id = 0) const int kThreads = 128;
layout(constant_id = 1) const bool kChecksLoops = false;
layout(local_size_x = 128, local_size_x_id = 100) in;

layout(push_constant) uniform Part {
  ivec3 first_group;  // a large grid is dispatched in parts
  int two;
  Address loop_fault;
} part;

#define THREAD int(gl_LocalInvocationID.x)
#define GROUP (ivec3(gl_WorkGroupID) + part.first_group)

layout(buffer_reference, std430, buffer_reference_align = 4) readonly buffer ReadFloats { float at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) readonly buffer ReadInts { int at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) readonly buffer ReadWords { uint at[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer ReadWordPairs { uvec2 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer ReadWordQuads { uvec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer ReadQuads { vec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer ReadAddresses { Address at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Quads { vec4 at[]; };
// For what one thread writes and another of its workgroup reads, after `meet`.
layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer SharedInts { int at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer SharedWords { uint at[]; };

const Address kNull = 0ul;
const uint kSignBit = 0x80000000u;
const uint kInfinityBits = 0x7F800000u;
const uint kNanBits = 0x7FC00000u;
const float kLargestFloat = 3.402823466e38;

int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
bool is_finite(uint bits) { return (bits & kInfinityBits) != kInfinityBits; }
Address after_bytes(Address start, int bytes) { return start + Address(uint(bytes)); }
Address after_floats(Address start, int floats) { return start + 4ul * Address(uint(floats)); }
float float_at(Address start, int index) { return ReadFloats(start).at[index]; }

float float_or(Address start, int index, float absent) {
  if (start == kNull) return absent;
  return float_at(start, index);
}

// Four floats from `first` on, which is a multiple of four. Those from `end` on are zeros, and are not read.
vec4 load_quad(Address start, int first, int end) {
  vec4 quad = vec4(0);
  if (first + 4 <= end && (uint(start) & 15u) == 0) {
    quad = ReadQuads(start).at[first >> 2];
  } else if (first < end) {
    UNROLL for (int i = 0; i < 4; ++i) {
      const float value = float_at(start, min(first + i, end - 1));
      quad[i] = first + i < end ? value : 0;
    }
  }
  return quad;
}

void store_quad(Address start, int first, int end, vec4 quad) {
  if (first + 4 <= end && (uint(start) & 15u) == 0) {
    Quads(start).at[first >> 2] = quad;
  } else {
    UNROLL for (int i = 0; i < 4; ++i) {
      if (first + i < end) Floats(start).at[first + i] = quad[i];
    }
  }
}

// A barrier that also orders device memory within the workgroup.
void meet() {
  memoryBarrierBuffer();
  barrier();
}

void run();

// Older versions of lavapipe give a shader 65,535 turns for all its loops, and then leave each loop after one. The
// host is told, so that this is an error and not a wrong result.
void main() {
  run();
  if (!kChecksLoops) return;
  int turns = 0;
  ROLLED while (turns < part.two) ++turns;
  if (turns != 2) Words(part.loop_fault).at[0] = 1;
}
#endif
