"""What may run. Pure rules: nothing here starts a process, opens a socket or draws on a terminal."""
