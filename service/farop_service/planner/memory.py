"""Gives a program its final buffers, reusing each intermediate one once its last reader has run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from farop_service.plan import Plan
from farop_service.planner.lower import Program
from farop_service.planner.value import Computed


def assign_buffers(program: Program, outputs: Mapping[str, Computed], work: int) -> Plan:
    output_buffers = {name: program.buffer_of(value) for name, value in outputs.items()}
    input_buffers = {value.name: buffer for value, buffer in program.buffers.items() if not isinstance(value, Computed)}
    lasting = [*input_buffers.values(), *output_buffers.values(), *([] if program.status is None else [program.status])]
    final = {buffer: place for place, buffer in enumerate(dict.fromkeys(lasting))}
    sizes = [program.sizes[buffer] for buffer in final]
    first_intermediate = len(sizes)

    last_use = {buffer: step for step, launch in enumerate(program.launches) for buffer in launch.buffers}
    # By power of two, so that finding one takes constant time and none ends up more than twice as large as a use.
    free: dict[int, list[int]] = defaultdict(list)
    launches = []
    for step, launch in enumerate(program.launches):
        for buffer in launch.buffers:
            if buffer not in final:
                nbytes = program.sizes[buffer]
                spare = free[nbytes.bit_length()]
                if not spare:
                    spare.append(len(sizes))
                    sizes.append(0)
                place = final[buffer] = spare.pop()
                sizes[place] = max(sizes[place], nbytes)
        launches.append(replace(launch, buffers=tuple(final[buffer] for buffer in launch.buffers)))
        for buffer in launch.buffers:
            if last_use[buffer] == step and final[buffer] >= first_intermediate:
                free[program.sizes[buffer].bit_length()].append(final[buffer])

    updated = (
        value.operands[name].name for value in outputs.values() if (name := value.op.updated_operand(value.call))
    )
    return Plan(
        buffers=tuple(sizes),
        inputs={name: final[buffer] for name, buffer in input_buffers.items()},
        outputs={name: (final[buffer], outputs[name].spec) for name, buffer in output_buffers.items()},
        launches=tuple(launches),
        checks=tuple(check for _, check in program.checks.values()),
        status=None if program.status is None else final[program.status],
        updates=next(updated, None),
        peak_bytes=sum(sizes),
        work=work,
    )
