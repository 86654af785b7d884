runtime_add_shared_code(data_files files.cpp)
