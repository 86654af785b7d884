runtime_add_plugin(synthetic synthetic.cpp)
