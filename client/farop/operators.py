"""The operators as methods. At run time they come from the server; the generated operators.pyi types them."""


class Operators:
    pass
