runtime_add_shared_code(sharding
  bucket.cpp buffer.cpp packing.cpp policy.cpp reduction.cpp sharder.cpp)
