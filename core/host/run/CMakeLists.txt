runtime_add_layer(DEPENDS engine telemetry)
