find_package(hwy 1.2 REQUIRED)
runtime_add_layer(DEPENDS base device LIBRARIES hwy::hwy WITHOUT cuda/launch.cpp)
# Highway compiles each source once for each instruction set, by including it again.
set_target_properties(core_kernels PROPERTIES UNITY_BUILD OFF)
file(GLOB simd_sources CONFIGURE_DEPENDS *.cpp)
# AVX-512, AVX2, NEON and each baseline. The kernels keep vectors in arrays, which SVE forbids.
set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS ${hot_code} COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR)")

# This is a separate target, since nvcc takes few of the C++ compiler's flags.
add_library(cuda_kernels OBJECT cuda/launch.cpp)
target_include_directories(cuda_kernels PRIVATE .. ${PROJECT_SOURCE_DIR}/sdk/include)
target_include_directories(cuda_kernels SYSTEM PRIVATE
  $<TARGET_PROPERTY:LibTorch::LibTorch,INTERFACE_INCLUDE_DIRECTORIES>)
if(LibTorch_HAS_CUDA)
  set_source_files_properties(cuda/launch.cpp PROPERTIES LANGUAGE CUDA)
  target_compile_options(cuda_kernels PRIVATE
    -std=c++20 --expt-relaxed-constexpr -Xptxas=--warn-on-spills
    $<$<BOOL:${RUNTIME_WERROR}>:--Werror=all-warnings>)
else()
  target_compile_options(cuda_kernels PRIVATE -O1)  # only tests run this build of the kernels
endif()
target_sources(core_kernels PRIVATE $<TARGET_OBJECTS:cuda_kernels>)
