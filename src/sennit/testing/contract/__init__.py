"""Holds the tests that every store must pass."""

from sennit.testing.contract.basics import BasicsContract
from sennit.testing.contract.blobs import BlobsContract
from sennit.testing.contract.branches import BranchesContract
from sennit.testing.contract.claims import ClaimsContract
from sennit.testing.contract.erasing import ErasingContract
from sennit.testing.contract.events import EventsContract
from sennit.testing.contract.families import FamiliesContract
from sennit.testing.contract.listing import ListingContract
from sennit.testing.contract.owners import OwnersContract
from sennit.testing.contract.repeats import RepeatsContract
from sennit.testing.contract.search import SearchContract
from sennit.testing.contract.threads import ThreadsContract


class StoreContract(
    BasicsContract,
    BlobsContract,
    BranchesContract,
    ClaimsContract,
    ErasingContract,
    EventsContract,
    FamiliesContract,
    ListingContract,
    OwnersContract,
    RepeatsContract,
    SearchContract,
    ThreadsContract,
):
    """Subclass this in a suite that can run async tests, and give it `make_store`."""
