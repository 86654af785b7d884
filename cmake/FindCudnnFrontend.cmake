# Finds the cuDNN that LibTorch uses, from conda or from pip, and the headers of NVIDIA's C++
# frontend for it, which pip's nvidia-cudnn-frontend holds.
set(_prefixes ${CMAKE_PREFIX_PATH} ${LibTorch_CONFIG_DIR}/../../../..)
foreach(prefix ${CMAKE_PREFIX_PATH})
  file(GLOB _packages ${prefix}/lib/python3*/site-packages)
  list(APPEND _prefixes ${_packages})
endforeach()
find_path(CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS ${_prefixes} PATH_SUFFIXES include)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${_prefixes} PATH_SUFFIXES nvidia/cudnn/include include
  NO_DEFAULT_PATH)
find_path(CUDNN_INCLUDE_DIR cudnn.h)
find_library(CUDNN_LIBRARY libcudnn.so.9 HINTS ${_prefixes} PATH_SUFFIXES nvidia/cudnn/lib lib
  NO_DEFAULT_PATH)
find_library(CUDNN_LIBRARY libcudnn.so.9)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CudnnFrontend
  REQUIRED_VARS CUDNN_FRONTEND_DIR CUDNN_INCLUDE_DIR CUDNN_LIBRARY
  REASON_FAILURE_MESSAGE "Run `pip install nvidia-cudnn-frontend`, and add site-packages to CMAKE_PREFIX_PATH.")
