"""Self-extension for another agent, over the Model Context Protocol. Nothing here can approve."""
