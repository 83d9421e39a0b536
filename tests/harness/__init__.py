"""Real servers and real Shunter processes, for the tests and the benchmarks."""

from tests.harness.installation import Installation
from tests.harness.process import Running
from tests.harness.proxy import Proxy
from tests.harness.servers import Servers
from tests.harness.waiting import eventually

__all__ = ["Installation", "Proxy", "Running", "Servers", "eventually"]
