runtime_add_plugin(esm2 esm2.cpp config.cpp head.cpp import.cpp metrics.cpp task.cpp
  predict/inputs.cpp predict/mutations.cpp predict/predictor.cpp predict/result_files.cpp
  predict/results.cpp)
target_include_directories(esm2 PRIVATE .)
target_link_libraries(esm2 PRIVATE runtime::files model_keys npy protein_files results)
