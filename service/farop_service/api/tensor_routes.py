"""Resident tensors."""

from collections.abc import Callable
from functools import partial

from farop.protocol import json_codec, models
from farop_service.api import answers, forms
from farop_service.api.call import Call
from farop_service.api.documents import PUT
from farop_service.api.reading import Reader, read_json
from farop_service.api.routing import Routes
from farop_service.engine.residents import Residents, Tensor


def add_to(routes: Routes, reader: Reader) -> None:
    routes.add("/v1/tensors", POST=partial(_put, reader))
    routes.add("/v1/tensors/renew", POST=partial(_for_each, lambda _, tensor: tensor.renew()))
    routes.add("/v1/tensors/release", POST=partial(_for_each, _release))
    routes.add("/v1/tensors/{id}", GET=_get, DELETE=_delete)


async def _put(reader: Reader, call: Call) -> None:
    call.op = "put"
    call.engine.admit(call.visit)
    job, payload, _ = await reader.receive(call, PUT)
    kept = await call.engine.put(job, call.visit, payload, call.headers.get(b"idempotency-key") or None)
    await call.answer_json(answers.entry_for(kept), headers=[answers.timing(call.visit)[1]])


async def _get(call: Call) -> None:
    call.op = "get"
    call.engine.admit(call.visit)
    kept, returned = await call.engine.read(call.scope["path_params"]["id"], call.visit)
    entry = answers.entry_for(kept)
    form = forms.wanted(call.headers.get(b"accept", b""), forms.Form.JSON)
    await answers.send_document(call, form, entry, [(entry, returned)], [answers.timing(call.visit)[1]])


# These take no place in the queue: a busy server must still let leases be renewed and memory be freed.


async def _delete(call: Call) -> None:
    call.op = "lease"
    residents = call.engine.residents
    _release(residents, residents.get(call.visit.tenant, call.scope["path_params"]["id"]))
    await call.answer_nothing()


async def _for_each(act: Callable[[Residents, Tensor], None], call: Call) -> None:
    call.op = "lease"
    gone = []
    for id in dict.fromkeys(models.parse(models.TensorIds, json_codec.loads(await read_json(call))).ids):
        if tensor := call.engine.residents.find(call.visit.tenant, id):
            act(call.engine.residents, tensor)
        else:
            gone.append(id)
    await call.answer_json({"gone": gone})


def _release(residents: Residents, tensor: Tensor) -> None:
    residents.remove(tensor, "it was deleted")
