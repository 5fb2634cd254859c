"""A worker's side of ``on_workers``."""

from mpimr.ops.call.messages import Call
from mpimr.protocol import Reply
from mpimr.serialize.payload import Payload, serialize_result
from mpimr.worker.operation import OperationWorker, handles


class CallWorker(OperationWorker):
    """Handles the command of ``on_workers``."""

    @handles(Call)
    def call(self, command: Call, _: list[Payload]) -> Reply:
        fn = self.state.functions.get(command.function)
        return Reply(payloads=[serialize_result(fn())])
