"""The one way out of the sandbox: to declared endpoints, for workers, their programs and the shell.

    gate          answers each `connect` of confined code, which `sayso_worker.sockets` brings here
    connection    checks the name that a connection speaks of, and only then opens the way onward
    routes        what is declared, where it leads, and through which proxy; `ctx.http` asks here too
    exchange      plain HTTP, and HTTPS to a host that gets a secret, request by request
    requests      `ctx.http`

Nothing is imported here, because a session that makes no connection should pay for none of it.
"""
