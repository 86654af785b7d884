runtime_add_layer(DEPENDS formats remote telemetry)
