// The host's extensions of ABI 1.1 that the SDK's wrappers cannot do without.
#pragma once

#include <runtime/ops.hpp>

#if RT_ABI_MINOR >= 1
namespace rt::detail {

template <typename Extension, OperatorName Name>
const Extension& required_extension() {
  static const auto* const table = host_extension<Extension>(Name.letters);
  if (table == nullptr) fail("the host lacks the extension ", Name.letters, "; upgrade runtime");
  return *table;
}

inline constexpr auto transfers =
    required_extension<rt_transfers_extension, RT_TRANSFERS_EXTENSION>;
inline constexpr auto deferral = required_extension<rt_deferral_extension, RT_DEFERRAL_EXTENSION>;
inline constexpr auto matmuls = required_extension<rt_matmuls_extension, RT_MATMULS_EXTENSION>;
inline constexpr auto attachments =
    required_extension<rt_attachments_extension, RT_ATTACHMENTS_EXTENSION>;
inline constexpr auto derived = required_extension<rt_derived_extension, RT_DERIVED_EXTENSION>;
inline constexpr auto mixtures = required_extension<rt_experts_extension, RT_EXPERTS_EXTENSION>;
inline constexpr auto sums = required_extension<rt_sums_extension, RT_SUMS_EXTENSION>;

}  // namespace rt::detail
#endif
