"""The benchmark's group `ptxas`, on all of a machine's cores."""

from bench.report import table
from bench.spills import Assembly, Kernel, assemblies
from bench.workloads import PRECISIONS

from .session import REGISTERS, Session


def ptxas(session: Session) -> str:
    """The zoo's PTX, assembled by NVIDIA's ptxas"""
    options = session.options
    chosen = assemblies(options.models, options.targets, options.precisions or PRECISIONS)
    session.write(REGISTERS, "\t".join([*Assembly._fields, *Kernel._fields]))

    def assemble(job: Assembly) -> list[Kernel]:
        model = session.model(job.model).result()
        kernels = job.kernels(session.kit.folder, model, session.scratch, *session.limit())
        session.write(REGISTERS, "\n".join("\t".join(map(str, [*job, *kernel])) for kernel in kernels))
        for fault in job.faults(kernels):
            session.fault(fault)
        return kernels

    results = session.side_by_side(assemble, chosen)
    if len(results) < len(chosen):
        session.fault(f"{len(chosen) - len(results)} of {len(chosen)} modules were not assembled")
    return table([job.row(kernels) for job, kernels in results.items()])
