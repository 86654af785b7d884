find_package(ZLIB REQUIRED)
runtime_add_plugin(proteins proteins.cpp fasta.cpp parquet.cpp residues.cpp)
target_link_libraries(proteins PRIVATE parquet_file runtime::records ZLIB::ZLIB)
