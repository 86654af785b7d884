# The simulated GPUs replace no_cuda.cpp and wrap span.cpp at link time, so both stay apart.
if(NOT LibTorch_HAS_CUDA)
  runtime_add_layer(DEPENDS base APART no_cuda.cpp span.cpp WITHOUT cuda.cpp cudnn.cpp)
  return()
endif()

find_package(CudnnFrontend REQUIRED)
runtime_add_layer(DEPENDS base LIBRARIES ${CUDNN_LIBRARY} APART cuda.cpp cudnn.cpp WITHOUT no_cuda.cpp)
# LibTorch contains another version of these headers' code, which must not be mixed with ours.
set_source_files_properties(cudnn.cpp PROPERTIES
  COMPILE_OPTIONS "-fvisibility=hidden;-isystem${CUDNN_FRONTEND_DIR};-isystem${CUDNN_INCLUDE_DIR}"
  COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
