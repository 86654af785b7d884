runtime_add_layer(DEPENDS comm formats plugin)
