"""The hook tools, in hooks and out of band.

A call goes from its launcher through client.c (or client.py) to server.py, which finds its context. dispatch.py parses
it and runs the handler in the module of its subject, such as relations.py.
"""
