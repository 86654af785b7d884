# Finds LibTorch from conda, the official zip or a PyTorch wheel, and defines LibTorch::LibTorch,
# LibTorch_VERSION and LibTorch_HAS_CUDA.
#
# LibTorch's own package is used only to locate it: loading that package would also demand the
# development files of every CUDA library.

find_path(LibTorch_CONFIG_DIR TorchConfig.cmake HINTS ${Torch_DIR} ${CMAKE_PREFIX_PATH}
  PATH_SUFFIXES share/cmake/Torch Torch torch/share/cmake/Torch)
if(LibTorch_CONFIG_DIR)
  get_filename_component(_root ${LibTorch_CONFIG_DIR}/../../.. ABSOLUTE)
  file(STRINGS ${LibTorch_CONFIG_DIR}/TorchConfigVersion.cmake _line
    REGEX "set.PACKAGE_VERSION \"[0-9]" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" LibTorch_VERSION "${_line}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch REQUIRED_VARS LibTorch_CONFIG_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Add LibTorch's folder to CMAKE_PREFIX_PATH, or just run `make`.")

add_library(LibTorch::LibTorch INTERFACE IMPORTED)
target_include_directories(LibTorch::LibTorch INTERFACE
  ${_root}/include ${_root}/include/torch/csrc/api/include)
target_compile_definitions(LibTorch::LibTorch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(LibTorch::LibTorch INTERFACE
  ${_root}/lib/libtorch_cpu.so ${_root}/lib/libc10.so)
# LibTorch finds its own dependencies at run time; the linker need not.
target_link_options(LibTorch::LibTorch INTERFACE LINKER:--allow-shlib-undefined)

# at::parallel_for is inline OpenMP, which must share the OpenMP library that LibTorch brings.
find_library(LibTorch_OPENMP NAMES libgomp.so.1 gomp HINTS ${_root}/lib)
target_compile_options(LibTorch::LibTorch INTERFACE -fopenmp)
if(LibTorch_OPENMP)
  # As a flag, since CMake would warn that the compiler has a library of the same name.
  target_link_libraries(LibTorch::LibTorch INTERFACE -Wl,${LibTorch_OPENMP})
else()
  target_link_options(LibTorch::LibTorch INTERFACE -fopenmp)
endif()

set(LibTorch_HAS_CUDA OFF)
if(EXISTS ${_root}/lib/libtorch_cuda.so)
  set(LibTorch_HAS_CUDA ON)
  find_package(CUDAToolkit REQUIRED)
  # The header must be of the NCCL that LibTorch was built with; a wheel's lies beside it.
  find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED
    HINTS ${_root}/include ${_root}/../nvidia/nccl/include ${CUDAToolkit_INCLUDE_DIRS})
  # A wheel brings the headers of cuBLAS and the other libraries, so nvcc alone is enough beside it.
  set(_wheel_cuda ${_root}/../nvidia/cu${CUDAToolkit_VERSION_MAJOR})
  if(EXISTS ${_root}/../nvidia AND NOT EXISTS ${_wheel_cuda} AND CUDAToolkit_VERSION_MAJOR GREATER 12)
    message(FATAL_ERROR "PyTorch ${LibTorch_VERSION}'s wheel is built for another CUDA than nvcc's "
      "${CUDAToolkit_VERSION}. Choose a wheel for CUDA ${CUDAToolkit_VERSION_MAJOR}.")
  endif()
  target_include_directories(LibTorch::LibTorch INTERFACE
    ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  if(EXISTS ${_wheel_cuda})
    target_include_directories(LibTorch::LibTorch INTERFACE ${_wheel_cuda}/include)
    # NVRTC loads its second library by name. Only a path of the old kind, DT_RPATH, serves that.
    target_link_options(LibTorch::LibTorch INTERFACE
      LINKER:--disable-new-dtags,-rpath,${_wheel_cuda}/lib)
  endif()
  target_compile_definitions(LibTorch::LibTorch INTERFACE USE_C10D_NCCL)
  target_link_libraries(LibTorch::LibTorch INTERFACE
    ${_root}/lib/libtorch_cuda.so ${_root}/lib/libc10_cuda.so CUDA::cudart)
endif()
