"""The Python that Hearth runs inside the interpreter, around a Worker."""
