from collections.abc import Iterator

from msgspec.structs import replace

from detectors.contracts.check import check_contract
from detectors.contracts.settings import Contract
from detectors.contracts.tools import carry_replayed_successes
from detectors.detector import Context, detector
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session


@detector("info", "warn", "critical")
def contract(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """A rule of one of your contracts is broken.

    [Contracts](contracts.md) say what an agent may, must and must never do. Each broken rule is one finding, which is
    `critical` unless the contract says otherwise. A rule whose evidence is missing is `unchecked`.
    """
    if context.scope and any(configured.requires for configured in context.settings.contracts):
        carry_replayed_successes(context)
    for configured_contract in context.settings.contracts:
        if configured_contract.where.matches(session, context.findings):
            yield from _check_selected_turns(configured_contract, context)


def _check_selected_turns(configured_contract: Contract, context: Context) -> Iterator[Finding | Unchecked]:
    """A prerequisite or a confirmation still counts when it is in another service's or agent's turn."""
    part = configured_contract.where.select_turns(context.session)
    if part is context.session:
        yield from check_contract(configured_contract, context)
        return
    yield from check_contract(replace(configured_contract, requires={}, confirm=()), context.narrow(part))
    prefixes = f"{configured_contract.name}/requires/", f"{configured_contract.name}/confirm/"
    for result in (
        check_contract(configured_contract, context)
        if configured_contract.requires or configured_contract.confirm
        else ()
    ):
        if isinstance(result, Unchecked):
            if result.reason.startswith(prefixes):
                yield result
        elif result.subject.startswith(prefixes) and result.evidence[0].trace_id in part.traces:
            yield result
