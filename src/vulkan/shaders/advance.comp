#version 460
// One step of a Chain. One workgroup takes the rows in turn, because older versions of MoltenVK have no atomic
// operations on device addresses. A row that has ended keeps its token and position, so later steps repeat its last.
#include "choose.glsl"

layout(buffer_reference, std430, buffer_reference_align = 8) coherent buffer SharedFrame { Frame frame; };
layout(buffer_reference, std430, buffer_reference_align = 8) coherent buffer SharedStates { RowState at[]; };

#define RUN SharedFrame(a.rows.frame).frame
#define OWN SharedStates(a.rows.states).at[row]

const uint kStops = 1, kPenalized = 2;
shared uint listings;
shared int bans;

int row;

void look_for(int id, Address ids, int size, uint mark) {
  for (int i = THREAD; i < size; i += kThreads) {
    if (SharedInts(ids).at[i] == id) atomicOr(listings, mark);
  }
}

void ban(int id) { SharedInts(OWN.banned.ids).at[atomicAdd(bans, 1)] = id; }

// Bans the last of the words if the history ends in the others.
void ban_completion(Address words, int count) {
  const int start = OWN.history.size - (count - 1);
  bool matches = start >= 0;
  for (int i = 0; matches && i + 1 < count; ++i)
    matches = SharedInts(words).at[i] == SharedInts(OWN.history.ids).at[start + i];
  if (matches) ban(SharedInts(words).at[count - 1]);
}

void ban_ngrams(Address text, int text_size, int size) {
  for (int first = THREAD; size != 0 && first <= text_size - size; first += kThreads)
    ban_completion(after_floats(text, first), size);
}

void take(int id, bool ends) {
  if (id >= 0) SharedInts(OWN.chosen.ids).at[OWN.chosen.size++] = id;
  if (ends) {
    OWN.in_chain = 0;
    if (--RUN.rows_in_chain == 0) RUN.rows = 0;
    return;
  }
  OWN.token = id;
  OWN.sequence_length = ++OWN.position + 1;
  SharedInts(OWN.history.ids).at[OWN.history.size++] = id;
  if (OWN.penalty != 1 && (listings & kPenalized) == 0) SharedInts(OWN.penalized.ids).at[OWN.penalized.size++] = id;
}

void find_bans() {
  ban_ngrams(OWN.history.ids, OWN.history.size, RUN.no_repeat_ngram);
  ban_ngrams(OWN.source.ids, OWN.source.size, RUN.no_source_ngram);
  ReadInts banned_ends = ReadInts(RUN.banned_ends.ids);
  for (int i = THREAD; i < RUN.banned_ends.size; i += kThreads) {
    int start = 0;
    if (i != 0) start = banned_ends.at[i - 1];
    ban_completion(after_floats(RUN.banned_words.ids, start), banned_ends.at[i] - start);
  }
  if (OWN.history.size > RUN.min_tokens) return;
  for (int i = THREAD; i < RUN.stops.size; i += kThreads) ban(ReadInts(RUN.stops.ids).at[i]);
}

void advance_row() {
  const bool found = is_finite(ReadWords(row_of(a.result, row)).at[0]);
  const int id = found ? int(element(a.result, row, 1)) : -1;
  if (THREAD == 0) listings = bans = 0;
  barrier();
  look_for(id, RUN.stops.ids, RUN.stops.size, kStops);
  look_for(id, OWN.penalized.ids, OWN.penalized.size, kPenalized);
  meet();
  const bool ends = !found || (listings & kStops) != 0;
  if (THREAD == 0) take(id, ends);
  meet();
  if (!ends) find_bans();
  barrier();
  if (THREAD == 0 && !ends) OWN.banned.size = bans;
}

void run() {
  ROLLED for (row = 0; row < a.rows.most; ++row) {
    if (OWN.in_chain != 0) advance_row();
  }
}
