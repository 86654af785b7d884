#include "device/peak.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace runtime {

std::optional<double> peak_flops(const std::string& gpu, const std::string& compute) {
  // The values are TFLOP/s for 16-bit dtypes. The first match counts.
  constexpr std::array<std::pair<const char*, double>, 14> kKnown{{{"* MIG *", 0},
                                                                   {"* GB200 *", 2500},
                                                                   {"* B200 *", 2250},
                                                                   {"* B300 *", 2250},
                                                                   {"* H100 PCIe *", 756},
                                                                   {"* H[12]00 NVL *", 835},
                                                                   {"* H[12]00 *", 989},
                                                                   {"* GH200 *", 989},
                                                                   {"* A100 *", 312},
                                                                   {"* A10 *", 125},
                                                                   {"* L40S *", 362},
                                                                   {"* L4 *", 121},
                                                                   {"* V100 SXM2 *", 125},
                                                                   {"* T4 *", 65}}};
  std::string words = " " + gpu + " ";
  std::ranges::replace(words, '-', ' ');
  const auto* known =
      std::ranges::find_if(kKnown, [&](const auto& entry) { return matches(entry.first, words); });
  if (known == kKnown.end() || known->second == 0 || compute == "fp32") return std::nullopt;
  return known->second * 1e12 / (compute == "tf32" ? 2 : 1);
}

}  // namespace runtime
