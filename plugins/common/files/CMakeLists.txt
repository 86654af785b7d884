runtime_add_shared_code(data_files files.cpp hash.cpp kinds.cpp storage.cpp)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(data_files SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(data_files PRIVATE XXH_INLINE_ALL)
