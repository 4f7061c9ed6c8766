"""Whether a machine's agent is connected."""

from charmwire.errors import Refused
from charmwire.v1.events_pb2 import Event, PresenceChanged
from charmwire.v1.records_pb2 import AgentFacts, ControllerRun, Presence
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import lookup


def connect(txn: Txn, machine: str, session: str, controller: ControllerRun, facts: AgentFacts) -> Presence:
    lookup.machine(txn, machine)
    before = txn.get(Presence, machine) or Presence()
    if not before.connected:
        txn.emit(Event(machine=machine, presence_changed=PresenceChanged(connected=True)))
    return txn.put(
        Presence(
            machine=machine,
            connected=True,
            since=before.since if before.connected else txn.now,
            session=session,
            controller=controller.controller,
            run=controller.run,
            facts=facts,
        )
    )


def lose(txn: Txn, machine: str, session: str, last_heard: float) -> None:
    """The end of an old stream says nothing about a newer one."""
    presence = txn.get(Presence, machine)
    if presence and presence.connected and presence.session == session:
        with txn.edit(presence) as draft:
            draft.connected, draft.since = False, last_heard
        txn.emit(Event(machine=machine, presence_changed=PresenceChanged(connected=False)))


def offer_shell(txn: Txn, machine: str, offer: Presence.ShellOffer) -> Presence:
    presence = txn.get(Presence, lookup.machine(txn, machine).name)
    if not (presence and presence.connected):
        raise Refused(f"cannot open a shell on machine {machine}: its agent is not connected; see `ctl status`")
    with txn.edit(presence) as draft:
        draft.shells.append(offer)
    return draft


def withdraw_shell(txn: Txn, machine: str, offer: Presence.ShellOffer) -> None:
    if (presence := txn.get(Presence, machine)) and offer in presence.shells:
        with txn.edit(presence) as draft:
            draft.shells.remove(offer)
