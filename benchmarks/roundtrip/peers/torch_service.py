"""The service that people write by hand: FastAPI and torch, with binary bodies."""

import warnings

import torch
from fastapi import FastAPI, Request, Response

warnings.filterwarnings("ignore", "The given buffer is not writable")
app = FastAPI()
OPERATORS = {"identity": torch.clone, "sigmoid": torch.sigmoid}


@app.post("/{op}")
async def run(op: str, request: Request) -> Response:
    x = torch.frombuffer(await request.body(), dtype=torch.float32).cuda()
    return Response(OPERATORS[op](x).cpu().numpy().tobytes(), media_type="application/octet-stream")
