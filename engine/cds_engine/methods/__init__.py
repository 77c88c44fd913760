"""The methods: one module each, which `runtime.method_registry` finds by its name."""
