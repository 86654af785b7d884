runtime_add_plugin(ep ep.cpp exchange.cpp routes.cpp)
