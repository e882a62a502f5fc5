"""Identity on JSON lists, as FastAPI's tutorial would have it. It uses no device."""

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class Values(BaseModel):
    data: list[float]


@app.post("/identity")
async def identity(x: Values) -> Values:
    return Values(data=np.array(x.data, np.float32).tolist())
