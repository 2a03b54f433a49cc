#version 460
// A row's columns are its rotated queries, then its keys, then its values.
#include "cache_write.glsl"

void run() {
  const int width = a.cache.heads * a.cache.head_size;
  const int key = COLUMN - a.queries.width;
  if (ROW >= count_rows(a.rows) || key >= 2 * width) return;
  if (key < 0) {
    set_element(a.queries.result, ROW, COLUMN, rotated_element(a.queries.rotation, ROW, COLUMN));
    return;
  }
  const bool is_key = key < width;
  float value;
  if (is_key) {
    value = rotated_element(a.keys, ROW, key);
  } else {
    value = element(a.values, ROW, key - width);
  }
  const Address codes = after_bytes(own_position(), is_key ? a.cache.keys[0].codes : a.cache.values.codes);
  store_float(codes, a.cache.values.bits, is_key ? key : key - width, value);
}
