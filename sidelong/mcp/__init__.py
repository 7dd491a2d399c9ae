"""The MCP server of `sidelong mcp`. No other command imports it, since the SDK is slow to load."""
