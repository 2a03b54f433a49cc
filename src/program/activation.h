#pragma once

namespace strop {

enum class Activation { kIdentity, kRelu, kSilu, kGelu, kGeluTanh, kTanh };

}  // namespace strop
