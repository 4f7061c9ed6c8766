"""Local and container machines, as a controller on another host has them: out of its reach."""

import asyncio

from charmwire.errors import Refused, Unavailable
from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import Seat
from charmwire_controller.db.database import Database
from charmwire_controller.providers.base import Order, Provider


class AbsentProvider(Provider):
    """While the home has a seat, its machines wait for that controller. Once it has none, they went with it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def start(self, order: Order) -> None:
        if not self._home_has_seat():
            raise Refused("no controller is left on the host for it; use `ctl add-machine ssh:USER@HOST` or `--join`")

    async def stopped(self, model: str, name: str) -> str:
        return await asyncio.Future[str]()

    async def destroy(self, model: str, name: str) -> None:
        if self._home_has_seat():
            raise Unavailable("the controller on its host is down")

    async def destroy_storage(self, model: str, name: str) -> None:
        await self.destroy(model, name)

    def _home_has_seat(self) -> bool:
        return any(not seat.machine for seat in self._database.partition(SHARED).all(Seat))
