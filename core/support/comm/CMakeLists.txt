if(LibTorch_HAS_CUDA)
  set(unused backends/no_nccl.cpp)
else()
  set(unused backends/nccl.cpp)
endif()
# The simulated GPUs replace no_nccl.cpp at link time, so it stays apart.
# socket.cpp stays apart so that editing another file does not compile Asio again.
runtime_add_layer(DEPENDS base config device telemetry
  APART socket.cpp backends/gloo.cpp backends/nccl.cpp backends/no_nccl.cpp WITHOUT ${unused})

# These replace the Gloo headers that LibTorch does not ship; see backends/gloo_declarations.h.
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT gloo_headers/gloo/${header}
    CONTENT "#include \"comm/backends/gloo_declarations.h\"\n")
endforeach()
set_source_files_properties(backends/gloo.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/gloo_headers)
