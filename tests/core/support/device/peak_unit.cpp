#include "device/peak.h"

#include "unit.h"

TEST_CASE("GPUs are known by the names that their driver gives") {
  using runtime::peak_flops;
  CHECK(peak_flops("NVIDIA H100 80GB HBM3", "bf16") == 989e12);
  CHECK(peak_flops("NVIDIA H100 PCIe", "fp16") == 756e12);
  CHECK(peak_flops("NVIDIA H200 NVL", "bf16") == 835e12);
  CHECK(peak_flops("NVIDIA A100-SXM4-80GB", "tf32") == 156e12);
  CHECK(peak_flops("NVIDIA A10", "bf16") == 125e12);
  CHECK_FALSE(peak_flops("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "bf16"));
  CHECK_FALSE(peak_flops("NVIDIA L40", "bf16"));
  CHECK_FALSE(peak_flops("NVIDIA H200", "fp32"));
}
