"""Operations on prompts and grants, other than answering."""

from doorlatch_core.tool import Json
from doorlatch_daemon.api.base import OperationGroup


class ApprovalOperations(OperationGroup):
    """Postpones confirmations, replays late approvals and revokes grants."""

    def postpone_confirmation(self, prompt_id: str) -> None:
        self._daemon.confirmations.postpone(prompt_id)

    async def replay_call(self, call_id: int) -> Json:
        """Run a call that was approved after its timeout, and return its result."""
        return await self._daemon.approvals.replay(call_id)

    def revoke_grant(self, grant_id: int) -> None:
        self._daemon.approvals.revoke_grant(grant_id)
