runtime_add_plugin(proteins proteins.cpp fasta.cpp index.cpp parquet.cpp residues.cpp)
target_link_libraries(proteins PRIVATE parquet_file runtime::compression runtime::records)
