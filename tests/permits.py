"""A permit for a test that starts a worker without a session."""

from sayso_approvals import receipts as r
from sayso_approvals.approval import Signer, sign_approval
from sayso_approvals.lifecycle import Lifecycle


def permit(target, grants):
    signer, named = Signer(bytes(32)), vars(target) | {"actor": "person"}
    lifecycle = Lifecycle(target.session, signer.public)
    approval = sign_approval(r.Approved(**named, seq=1, person="ada", via="test", grants=grants), signer)
    for receipt in (r.Defined(**named), approval):
        lifecycle.check(receipt)
        lifecycle.apply(receipt)
    return lifecycle.permit(target, "person")
