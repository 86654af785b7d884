#pragma once

namespace runtime {

// From now on, this thread's matmuls and convolutions add to dry::take_flops().
void count_operator_flops();

}  // namespace runtime
