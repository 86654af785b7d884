runtime_add_plugin(proteins proteins.cpp index.cpp labelled.cpp labels.cpp)
target_link_libraries(proteins PRIVATE protein_files)
