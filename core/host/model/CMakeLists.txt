runtime_add_layer(DEPENDS formats plugin)
