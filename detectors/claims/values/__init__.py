"""Rule `different_value`."""
