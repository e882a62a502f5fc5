"""Getting a request to the server and its answer back.

Everything from here up is written once, as coroutines. AsyncClient awaits them. Client runs them with `finish`,
over waits that block instead of suspending.
"""
