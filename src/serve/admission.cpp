#include "serve/admission.h"

#include "base/error.h"
#include "serve/exchange.h"

namespace strop::serve {

Admission::Place::Place(Admission& admission) : admission_(admission) {
  const int most_running = admission.most_running_;
  int taken = admission.places_;
  do {
    if (taken - admission.most_waiting_ >= most_running) {
      throw Refusal(429, "queue_full",
                    fmt::format("the model is busy and the queue of {} is full. Send the request again later, or raise "
                                "--max-queue",
                                admission.most_waiting_));
    }
  } while (!admission.places_.compare_exchange_weak(taken, taken + 1));
}

}  // namespace strop::serve
