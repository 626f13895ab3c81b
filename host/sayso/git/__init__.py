"""git in the sandbox: it works where the person's does, and leaves no orders for theirs."""
