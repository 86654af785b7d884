if(NOT RUNTIME_IMAGES OR NOT RUNTIME_TOKENIZERS)
  return()
endif()
runtime_add_shared_code(language json_files.cpp model.cpp preparer.cpp requests.cpp sampler.cpp
  tokenizer.cpp tokenizer_files.cpp)
target_link_libraries(language PUBLIC model_keys prepared sampling runtime::chat
  PRIVATE npy results runtime::records)
