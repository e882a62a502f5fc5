"""farop's OpenCL C: scalar functions, primitives and kernel skeletons."""

from functools import cache
from importlib.resources import files


@cache
def source(name: str) -> str:
    """The text of `name.cl`, marked so that compiler errors point into that file."""
    return f'#line 1 "{name}.cl"\n{(files(__package__) / f"{name}.cl").read_text(encoding="utf-8")}'


def instantiate(name: str, ctype: str) -> str:
    """A file of scalar functions, written for a type `T` and named by `F(...)`, for one C type."""
    defined = f"#define T {ctype}\n#define T_IS_{ctype}\n#define F(name) name##_{ctype}"
    return f"{defined}\n{source(name)}#undef T\n#undef T_IS_{ctype}\n#undef F"
